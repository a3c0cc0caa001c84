"""Inflate gzip or xz, known by the first bytes, in bounded pieces. Anything else passes through."""

from __future__ import annotations

import lzma
import zlib
from collections.abc import Iterator
from typing import Any

from aioiter._core.errors import FormatError

_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
_PIECE_BYTES = 256 << 10
_XZ_MEMORY = 512 << 20  # its header chooses the size of its dictionary


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _XZ))


class Inflater:
    """Takes a file's bytes as they arrive, and gives what they inflate to."""

    def __init__(self) -> None:
        self._kind: str | None = None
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
        except (zlib.error, lzma.LZMAError) as error:
            reason = f"the {self._kind} data is damaged within its first {self._fed:,} bytes ({error})"
            raise FormatError(f"{reason}; copy or download it again", offset=self._fed - len(chunk)) from None

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member is None:
                if not (data := data.lstrip(b"\0")):  # both formats may be padded with zeros
                    return
                gzip = self._kind == "gzip"
                if not (_GZIP if gzip else _XZ).startswith(data[: len(_GZIP)]):
                    reason = f"the {self._kind} data is followed by other bytes, so something was appended to the file"
                    raise FormatError(reason, offset=self._fed - len(data))
                self._member = zlib.decompressobj(wbits=31) if gzip else lzma.LZMADecompressor(memlimit=_XZ_MEMORY)
            piece = self._member.decompress(data, _PIECE_BYTES)
            yield piece
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            else:
                data = getattr(self._member, "unconsumed_tail", b"")  # xz keeps its own
                if not data and len(piece) < _PIECE_BYTES:
                    return
