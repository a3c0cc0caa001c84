"""Values on their way between a parent and its worker."""

from __future__ import annotations

import contextlib
import io
import pickle
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from aioiter._core.secret import Secret, with_value

_LENGTH = struct.Struct("<Q")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """What a script or a notebook defines goes by value, so a worker never has to import that."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Secret):
            return with_value(value)
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor:
            with contextlib.suppress(TypeError, RuntimeError):  # As an array, its memory can be lent.
                return _tensor_of, (value.numpy(),)
        return super().reducer_override(value)


def _tensor_of(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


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
