"""How weights are updated: rules that pack, PyTorch optimizers, and learning-rate schedules."""

from trimsgd.rules.built_in import SGD, AcceleratedSGD, Adam, AdamW, EntropySGD, RMSprop
from trimsgd.rules.rule import Rule

__all__ = ["SGD", "AcceleratedSGD", "Adam", "AdamW", "EntropySGD", "RMSprop", "Rule"]
