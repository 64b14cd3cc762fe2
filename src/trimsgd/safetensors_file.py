"""The two parts of a safetensors file, read from its bytes and without torch."""

import hashlib
import json


def metadata(content: bytes) -> dict[str, str]:
    """The texts in its header. The library gives them only for a path."""
    return json.loads(content[8 : _header_end(content)])["__metadata__"]


def checksum(content: bytes) -> str:
    """A hash of its tensors' numbers."""
    return hashlib.sha256(memoryview(content)[_header_end(content) :]).hexdigest()


def is_sound(content: bytes) -> bool:
    """Whether its numbers have the checksum that its metadata states."""
    try:
        return metadata(content)["checksum"] == checksum(content)
    except (ValueError, LookupError, TypeError):
        return False


def _header_end(content: bytes) -> int:
    return 8 + int.from_bytes(content[:8], "little")
