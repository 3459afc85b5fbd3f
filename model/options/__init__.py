"""What an option is, its exact model, and ready-made candidates."""
