"""How results are read. The public names are those of the top-level `bihrl` package."""
