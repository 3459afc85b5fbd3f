"""The taxi world, its maps and the paper's figures."""
