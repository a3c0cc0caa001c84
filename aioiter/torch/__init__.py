"""Batches of tensors for PyTorch. A reader needs none of this to be a map-style Dataset."""

from aioiter._core.extras import needs_extra

with needs_extra("torch", "aioiter.torch"):
    import torch  # noqa: F401

from aioiter.torch._loader import Loader
from aioiter.torch._trainer import plug_into

__all__ = ["Loader", "plug_into"]
