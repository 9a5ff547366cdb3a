"""The one reader: a file becomes a sheet of text, the sheet a table, the table numbers."""
