"""What a study's searches have settled, kept in its plan from one launch to the next."""

from pydantic import BaseModel


class SearchRecord(BaseModel):
    """It only grows during a launch, and is written whenever its `size` has changed."""

    def size(self) -> int:
        """How many entries it has."""
        return 0
