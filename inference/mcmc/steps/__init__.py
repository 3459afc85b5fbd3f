"""Metropolis moves, one file for each kind of variable."""
