"""Any container of rows, in memory or on disk, as columns of values."""
