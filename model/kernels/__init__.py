"""Numba kernels on plain arrays. They know nothing of labels or PyMC, and trust their tables."""
