"""Which code made a result."""

import functools
import hashlib
import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import trimsgd

_PACKAGES = ("trimsgd", "torch", "torchvision", "numpy", "optuna", "mlflow")


def provenance() -> dict[str, str]:
    """The versions in use, and this package's git commit if it came from a repository."""
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}
    return versions | {"git_commit": _commit()}


@functools.cache
def code_fingerprint() -> str:
    """A hash of the code that a worker runs. Like the code, it is read once in a process."""
    digest = hashlib.sha256()
    for folder in (Path(trimsgd.__file__).parent, Path(__file__).parents[1] / "run"):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def _commit() -> str:
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        command = [
            "git",
            "-C",
            str(checkout),
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
    origin = json.loads(metadata.distribution("trimsgd").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "unknown")
