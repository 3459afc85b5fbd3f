"""The back end that solves one job at a time, with a state in each vector lane. It takes any world."""
