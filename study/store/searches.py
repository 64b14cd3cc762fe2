"""What a study's searches have settled, kept in its plan from one launch to the next."""

from pydantic import BaseModel

from study.space.domains import Domain
from study.store.trials import Settings


class Proposed(BaseModel):
    """What a sampler has proposed to one search in these `domains`. `points` hold the settings that vary.

    `extra` counts the trials beyond `search.trials`, which the search gained when a range was widened.
    """

    domains: dict[str, Domain]
    points: list[Settings] = []
    extra: int = 0


class SearchRecord(BaseModel):
    """It only grows during a launch, and is written whenever its `size` has changed.

    `proposed` has, for each search, an entry for each set of domains that it has had, the latest last.
    """

    proposed: dict[str, list[Proposed]] = {}

    def size(self) -> int:
        """How many entries it has."""
        return sum(1 + len(entry.points) for entries in self.proposed.values() for entry in entries)
