"""How each column is read, and the columns that are derived from it."""
