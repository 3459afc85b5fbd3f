"""The error that bad input gets."""


class InputError(ValueError):
    """bihrl refuses what it was given, and names the cause. Any other ``ValueError`` is a fault in bihrl."""
