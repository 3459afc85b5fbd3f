"""What turns parameters and history into a choice."""
