"""Limits, parallel work, and the store of unfinished work."""
