"""Inflate compressed data, known by the first bytes, in bounded pieces. Anything else passes through."""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aioiter._core.errors import FormatError

_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
# What each kind starts with, and its decompressor.
_KINDS: dict[str, tuple[re.Pattern[bytes], Callable[[], Any]]] = {
    "gzip": (re.compile(_GZIP), lambda: zlib.decompressobj(wbits=31)),
    "xz": (re.compile(_XZ), lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY)),
    "bzip2": (re.compile(rb"BZh[1-9]"), bz2.BZ2Decompressor),
    "zlib": (re.compile(rb"x[\x01\x5e\x9c\xda]"), zlib.decompressobj),
}
_PIECE_BYTES = 256 << 10
_XZ_MEMORY = 512 << 20  # its header chooses the size of its dictionary


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _XZ))


def compression_of(head: bytes) -> str | None:
    """Plain data may start like this by chance, so a caller looks for its own format first."""
    return next((kind for kind, (start, _) in _KINDS.items() if start.match(head)), None)


def inflated(chunks: Iterable[bytes], kind: str) -> Iterator[bytes]:
    inflater = Inflater(kind)
    for chunk in chunks:
        yield from inflater.feed(chunk)
    inflater.require_end()


class Inflater:
    """Takes a file's bytes as they arrive, and gives what they inflate to. Unless told, it knows gzip and xz."""

    def __init__(self, kind: str | None = None) -> None:
        self._kind = kind
        self._head = b""
        self._member: Any = None  # files can be joined, so there may be several
        self._fed = 0

    def require_end(self) -> None:
        """Once all was fed, raise if it stopped inside compressed data, whose checksum was therefore never seen."""
        if self._member is not None:
            reason = f"the file is truncated: its {self._kind} data is cut off; copy or download it again"
            raise FormatError(reason, offset=self._fed)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """An empty chunk marks the end."""
        self._fed += len(chunk)
        if self._kind is None:
            self._head += chunk
            if chunk and len(self._head) < len(_XZ) and self._head[:1] in (_GZIP[:1], _XZ[:1]):
                return
            chunk, self._head = self._head, b""
            self._kind = "gzip" if chunk.startswith(_GZIP) else "xz" if chunk.startswith(_XZ) else "plain"
        try:
            yield from filter(None, [chunk] if self._kind == "plain" else self._inflate(chunk))
        except (zlib.error, lzma.LZMAError, OSError) as error:
            reason = f"the {self._kind} data is damaged within its first {self._fed:,} bytes ({error})"
            raise FormatError(f"{reason}; copy or download it again", offset=self._fed - len(chunk)) from None

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member is None:
                if not (data := data.lstrip(b"\0")):  # both formats may be padded with zeros
                    return
                start, decompressor = _KINDS[self._kind or ""]
                if not (start.match(data) if len(data) >= len(_XZ) else data[:1] == start.pattern[:1]):
                    reason = f"the {self._kind} data is followed by other bytes, so something was appended to the file"
                    raise FormatError(reason, offset=self._fed - len(data))
                self._member = decompressor()
            piece = self._member.decompress(data, _PIECE_BYTES)
            yield piece
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            else:
                data = getattr(self._member, "unconsumed_tail", b"")  # xz keeps its own
                if not data and len(piece) < _PIECE_BYTES:
                    return
