"""The agent: its parameters, its plans, its likelihood and its simulation."""
