"""MXNet's names for devices. They are only names: every array stays in the CPU's memory."""

from __future__ import annotations

from typing import Self

from aioiter._core.arguments import choice

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu"]

_TYPE_IDS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}


class Context:
    """A device's name, such as `Context("cpu_pinned", 0)`, or a copy of another context."""

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        self.device_type: str = choice("device_type", str(device_type).partition("(")[0], _TYPE_IDS)
        self.device_id: int = device_type.device_id if isinstance(device_type, Context) else device_id
        self.device_typeid = _TYPE_IDS[self.device_type]

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass


def cpu(device_id: int = 0) -> Context:
    """The CPU's name."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """The name of page-locked memory. Nothing is pinned."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU's name. Nothing is moved there."""
    return Context("gpu", device_id)


def current_context() -> Context:
    """Always `cpu(0)`."""
    return cpu()
