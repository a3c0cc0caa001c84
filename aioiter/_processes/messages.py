"""Values on their way between a parent and its worker."""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np

from aioiter._core.secret import Secret, with_value

_LENGTH = struct.Struct("<Q")


class SentOnce:
    """A function that goes with many messages. It is pickled once, and each worker loads it once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SentOnce, (self.function,)


@functools.lru_cache(8)
def _load_once(pickled: bytes) -> SentOnce:
    return SentOnce(pickle.loads(pickled))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """What a script or a notebook defines goes by value, so a worker never has to import that."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Secret):
            return with_value(value)
        if isinstance(value, SentOnce):
            value.pickled = value.pickled or dumps(value.function)
            return _load_once, (value.pickled,)
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor:
            with contextlib.suppress(TypeError, RuntimeError):  # As an array, its memory can be lent.
                return torch.from_numpy, (value.numpy(),)
        return super().reducer_override(value)


def dumps(value: Any, set_aside: Callable[[memoryview], bool] | None = None) -> bytes:
    """`set_aside` is shown the memory of each array, and says whether that travels by another way."""
    file = io.BytesIO()
    in_band = None if set_aside is None else lambda buffer: not set_aside(buffer.raw())
    _Pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=in_band).dump(value)
    return file.getvalue()


def send(channel: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    """A message holds only plain values."""
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    socket.send_fds(channel, [_LENGTH.pack(len(content))], descriptors)
    channel.sendall(content)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises `EOFError` once the other side is gone."""
    head, descriptors, _, _ = socket.recv_fds(channel, _LENGTH.size, 1)
    if len(head) < _LENGTH.size:
        raise EOFError
    rest = content = memoryview(bytearray(*_LENGTH.unpack(head)))
    while rest:
        if not (received := channel.recv_into(rest)):
            raise EOFError
        rest = rest[received:]
    return pickle.loads(content), descriptors


_behind = threading.local()


class _StandIn:
    """Goes to a worker in place of an object, which it becomes again when the answer is read."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return _object_or_stand_in, (self._number,)


def _object_or_stand_in(number: int) -> Any:
    return _behind.objects[number] if hasattr(_behind, "objects") else _StandIn(number)


@contextlib.contextmanager
def leaving_behind() -> Iterator[Callable[[Any], Any]]:
    """Gives a function that replaces whatever cannot be pickled in a value, for the calls that this thread makes."""
    objects = _behind.objects = list[Any]()

    def leave(value: Any) -> Any:
        if type(value) is dict:
            return {name: leave(each) for name, each in value.items()}
        if type(value) is tuple:
            return tuple(map(leave, value))
        try:
            if not isinstance(value, bytes | str | np.ndarray):
                dumps(value)
        except Exception:
            objects.append(value)
            return _StandIn(len(objects) - 1)
        return value

    try:
        yield leave
    finally:
        del _behind.objects
