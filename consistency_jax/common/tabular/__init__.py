"""Files and data frames of rows and columns. DuckDB parses them; `sources` is the way in."""
