"""Finding skills with no list of candidates."""
