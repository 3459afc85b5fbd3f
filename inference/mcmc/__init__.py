"""Markov chains and their steps."""
