"""Posteriors by enumeration."""
