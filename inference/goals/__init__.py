"""Inference about, and across, many goals."""
