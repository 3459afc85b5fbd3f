"""Vector arithmetic for the kernels."""
