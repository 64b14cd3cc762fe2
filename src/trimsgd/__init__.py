"""The shared trainer and its methods. `noised_trimmed_loss` is for your own PyTorch loop."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimsgd.loss import noised_trimmed_loss

__all__ = ["noised_trimmed_loss"]


def __getattr__(name: str) -> Any:
    """Import torch only when it is asked for: checking a study should not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'trimsgd' has no attribute {name!r}")
    from trimsgd.loss import noised_trimmed_loss

    return noised_trimmed_loss
