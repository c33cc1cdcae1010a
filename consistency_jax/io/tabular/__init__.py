"""Files and data frames of rows and columns. DuckDB parses them; `opening` is the way in."""
