"""What a result records beside its draws."""
