"""The kinds of planner."""
