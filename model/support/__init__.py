"""Arrays, graphs and errors, which every other folder uses."""
