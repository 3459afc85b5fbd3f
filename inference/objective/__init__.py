"""A model's log density, its gradient and its mode."""
