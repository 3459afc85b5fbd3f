"""The ways of describing a world, and their files."""
