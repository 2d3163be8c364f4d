"""Reading files and in-memory tables, and encoding their columns as floats."""
