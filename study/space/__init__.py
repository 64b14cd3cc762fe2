"""Space files: reading and checking one, writing it back resolved, and telling two apart."""

from study.space.describe import changes, to_yaml
from study.space.load import load_space, ready_studies
from study.space.overrides import parse_assignment, parse_setting
from study.space.schema import Space

__all__ = [
    "Space",
    "changes",
    "load_space",
    "parse_assignment",
    "parse_setting",
    "ready_studies",
    "to_yaml",
]
