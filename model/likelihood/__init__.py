"""The sum over segmentations, and the scores of trajectories."""
