"""The error that blames the input rather than the program."""


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and, where it can, the fix."""
