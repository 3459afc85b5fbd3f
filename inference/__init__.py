"""How behaviour is inverted. The public names are those of the top-level `bihrl` package."""
