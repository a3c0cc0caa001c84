"""InsightFace's files of pairs, such as lfw.bin: a pickle of (encoded images, whether each pair is one person).

A pickle runs whatever it names. Here each name that these files use leads to a stand-in that only holds bytes, and any
other name is an error. Nothing is imported, and none of NumPy's own unpickling runs.
"""

from __future__ import annotations

import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

from aioiter._core.errors import FormatError


class _Values:
    """Stands in for a NumPy array or type. The last item of an array's state is its bytes."""

    state: Any = ()

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _values(content: Any = None) -> _Values:
    values = _Values()
    values.state = (content,)
    return values


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("_codecs", "encode"): lambda text, encoding: str.encode(text, "latin-1"),  # Protocol 2 stores bytes so.
    ("numpy", "ndarray"): lambda: None,
    ("numpy", "dtype"): lambda *arguments: _values(),
    ("numpy", "_reconstruct"): lambda *arguments: _values(),
    ("numpy", "_frombuffer"): lambda content, *arguments: _values(content),
    ("numpy", "scalar"): lambda dtype, content: any(content),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := _STAND_INS.get((module.partition(".")[0], name))) is None:
            raise FormatError(f"the file asks to run {f'{module}.{name}'[:80]!r}, which no file of pairs needs")
        return lambda *arguments: stand_in(*arguments)  # A pickle may set attributes on what it is given.


def parse_pairs(data: bytes) -> tuple[list[bytes], list[bool]]:
    try:
        for code, argument, _ in pickletools.genops(data):  # The unpickler would allocate whatever a file claims.
            if code.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
                raise ValueError("it claims more than it holds")
        stored, flags = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        images, same = list(map(_content, stored)), list(_content(flags) if isinstance(flags, _Values) else flags)
    except FormatError:
        raise
    except Exception as error:  # Unpickling damaged data can raise nearly anything.
        raise FormatError(f"this is no pickle of images and flags, or it is damaged: {error}") from None
    if len(images) != 2 * len(same) or not all(flag in (0, 1) for flag in same):
        raise FormatError(f"there must be a true or false flag for every two images, not {len(same)} for {len(images)}")
    return images, list(map(bool, same))


def _content(item: Any) -> bytes:
    content = item.state[-1] if isinstance(item, _Values) else item
    if not isinstance(content, bytes | bytearray):
        raise ValueError(f"it has {type(content).__name__} in place of an image's bytes")
    return bytes(content)
