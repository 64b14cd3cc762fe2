"""The errors that are meant for the user to read."""


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and, where it can, the fix."""


class Failure(RuntimeError):
    """The input is fine, yet the work cannot be done. The message says why, and needs no traceback."""
