"""From the user's table to the numeric columns that kernels read."""
