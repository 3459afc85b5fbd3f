"""Cues, and the memory that they read."""
