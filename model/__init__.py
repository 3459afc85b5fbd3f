"""How behaviour is generated. The public names are those of the top-level `bihrl` package."""
