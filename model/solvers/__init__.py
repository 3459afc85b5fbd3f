"""Values and their adjoints."""
