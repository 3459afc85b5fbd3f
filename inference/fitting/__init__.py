"""A whole fit, and the choice of its method."""
