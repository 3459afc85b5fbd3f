"""The agent in PyMC: its Ops and distributions."""
