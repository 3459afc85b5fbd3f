"""What an agent does: simulated trajectories, and expected flows."""
