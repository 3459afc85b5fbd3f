"""Trajectories, and their readers."""
