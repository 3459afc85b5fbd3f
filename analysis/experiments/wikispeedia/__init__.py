"""The Wikispeedia experiments: a client of the planner for goals on a graph."""
