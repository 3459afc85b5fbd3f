"""The back end that solves many jobs at once, with a job in each vector lane. It takes deterministic worlds."""
