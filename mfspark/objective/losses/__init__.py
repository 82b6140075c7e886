"""The losses. Each name in `options.als.Feedback` is a module here, which defines `LOSS` and maybe `MLLIB_LOSS`."""

import importlib

from mfspark.objective.losses.base import Loss

__all__ = ["Loss", "loss_class"]


def loss_class(feedback: str, mllib: bool = False) -> type[Loss]:
    """The loss for a kind of feedback, or MLlib's form of it."""
    found: type[Loss] = getattr(importlib.import_module(f"{__name__}.{feedback}"), "MLLIB_LOSS" if mllib else "LOSS")
    return found
