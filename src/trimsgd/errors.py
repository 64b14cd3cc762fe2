"""The errors that are meant for the user to read."""

NO_WINDOWS = "This does not run on Windows itself, but it does in WSL, which `wsl --install` sets up."


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and, where it can, the fix."""


class Failure(RuntimeError):
    """The input is fine, yet the work cannot be done. The message says why, and needs no traceback."""


class Replan(Failure):
    """Training has shown something that the short trial before it did not, so the plan has to change.

    `files` are those that each piece of the user's code has loaded beyond its known ones. `obstacle` rules
    out the route that the pack was on.
    """

    def __init__(self, files: dict[str, list[str]], obstacle: str = "") -> None:
        super().__init__(files, obstacle)
        self.files, self.obstacle = files, obstacle

    def __str__(self) -> str:
        return self.obstacle or f"the code has loaded further files: {self.files}"
