"""Laws of a table's entries."""
