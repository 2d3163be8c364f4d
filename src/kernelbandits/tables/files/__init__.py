"""File formats, and the parsing of their cells."""
