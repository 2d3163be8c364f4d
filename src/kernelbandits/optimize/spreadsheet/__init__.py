"""Reading a spreadsheet of experiments."""
