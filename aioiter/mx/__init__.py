"""MXNet's data-loading API: write `from aioiter import mx` in place of `import mxnet as mx`."""

from __future__ import annotations

import importlib
from types import ModuleType

from aioiter.mx import io, nd, recordio, rnn

ndarray = nd

__all__ = ["io", "nd", "ndarray", "recordio", "rnn"]


def __getattr__(name: str) -> ModuleType:
    if name in ("image", "img"):  # on demand, as it needs the image extra
        return importlib.import_module("aioiter.mx.image")
    raise AttributeError(f"aioiter.mx offers only MXNet's data loading, not mx.{name}")
