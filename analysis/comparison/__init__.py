"""Which model the data favour."""
