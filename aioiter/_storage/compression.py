"""Compressed files: known by their first bytes when they are read, and by their suffix when they are written."""

from __future__ import annotations

import bz2
import itertools
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra

_PIECE_BYTES = 256 << 10
_XZ_MEMORY = 512 << 20  # An xz header chooses the size of its dictionary.
_MAGIC_BYTES = 6
# gzip cannot pass this ratio, and real data stays far below it under any method.
_MOST_RATIO, _ALWAYS_ALLOWED_BYTES = 1100, 64 << 20


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        with needs_extra("zstd", "Zstandard"):
            from backports import zstd
    return zstd


def _zstd_decompressor() -> Any:
    """`zstd --long` may use any window that the format allows. Memory is taken only as far as the data fills it."""
    window = _zstd().DecompressionParameter.window_log_max
    return _zstd().ZstdDecompressor(options={window: window.bounds()[1]})


def _zstd_compressor() -> Any:
    return _zstd().ZstdCompressor(options={_zstd().CompressionParameter.checksum_flag: 1})


class _Method(NamedTuple):
    magics: tuple[bytes, ...]
    suffixes: tuple[str, ...]
    decompressor: Callable[[], Any]
    compressor: Callable[[], Any]


_ZSTD_SKIPPABLE = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))
_METHODS = {
    "gzip": _Method(
        (b"\x1f\x8b",), (".gz", ".tgz"), lambda: zlib.decompressobj(wbits=31), lambda: zlib.compressobj(wbits=31)
    ),
    "xz": _Method((b"\xfd7zXZ\0",), (".xz",), lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY), lzma.LZMACompressor),
    "bzip2": _Method(
        tuple(b"BZh%d" % level for level in range(1, 10)), (".bz2",), bz2.BZ2Decompressor, bz2.BZ2Compressor
    ),
    "zlib": _Method((b"x\x01", b"x\x5e", b"x\x9c", b"x\xda"), (".zlib", ".zz"), zlib.decompressobj, zlib.compressobj),
    "zstd": _Method((b"\x28\xb5\x2f\xfd", *_ZSTD_SKIPPABLE), (".zst", ".zstd"), _zstd_decompressor, _zstd_compressor),
}
COMPRESSED_SUFFIXES = tuple(suffix for method in _METHODS.values() for suffix in method.suffixes)


def compression_of(head: bytes) -> str | None:
    """Plain data may start like this by chance, so a caller looks for its own format first."""
    return next((kind for kind, method in _METHODS.items() if head.startswith(method.magics)), None)


def compressor_for(name: str) -> Any:
    """An object with `compress` and `flush`, or None if the name asks for no compression."""
    return next((each.compressor() for each in _METHODS.values() if name.lower().endswith(each.suffixes)), None)


def inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """For a caller that keeps the result, so a file that inflates beyond all reason is refused."""
    inflater = Inflater(is_kept=True)
    for chunk in itertools.chain(chunks, [b""]):
        yield from inflater.feed(chunk)
    inflater.require_end()


def _may_start(data: bytes, methods: Iterable[_Method]) -> bool:
    return any(data[: len(magic)] == magic[: len(data)] for method in methods for magic in method.magics)


class Inflater:
    """Takes a file's bytes as they arrive, and gives what they inflate to in bounded pieces.

    Unless it is told the `kind`, it goes by the first bytes, and lets plain data pass.
    """

    def __init__(self, kind: str | None = None, *, is_kept: bool = False) -> None:
        self._kind, self._is_kept = kind, is_kept
        self._head = b""
        self._member: Any = None  # Files can be joined, so there may be several.
        self._fed = self._given = 0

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
            if chunk and len(self._head) < _MAGIC_BYTES and _may_start(self._head, _METHODS.values()):
                return
            chunk, self._head = self._head, b""
            self._kind = compression_of(chunk) or "plain"
        yield from filter(None, [chunk] if self._kind == "plain" else self._inflate(_METHODS[self._kind], chunk))

    def _inflate(self, method: _Method, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member is None:
                data = data.lstrip(b"\0")  # Compressed data may be padded with zeros.
                if not data:
                    return
                if not _may_start(data, [method]):
                    reason = f"the {self._kind} data is followed by other bytes, so something was appended to the file"
                    raise FormatError(reason, offset=self._fed - len(data))
                self._member = method.decompressor()
            piece = self._next_piece(data)
            yield piece
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            else:
                data = getattr(self._member, "unconsumed_tail", b"")  # Only zlib hands back what it has not used.
                if not data and len(piece) < _PIECE_BYTES:
                    return

    def _next_piece(self, data: bytes) -> bytes:
        try:
            piece: bytes = self._member.decompress(data, _PIECE_BYTES)
        except Exception as error:  # Each library has an error of its own.
            if "memory" in f"{error!r}".lower():
                reason = f"the {self._kind} data has too large a window to be inflated here ({error}); unpack it first"
                raise FormatError(reason, offset=self._fed - len(data)) from None
            reason = f"the {self._kind} data is damaged within its first {self._fed:,} bytes ({error})"
            raise FormatError(f"{reason}; copy or download it again", offset=self._fed - len(data)) from None
        self._given += len(piece)
        if self._is_kept and self._given > max(_MOST_RATIO * self._fed, _ALWAYS_ALLOWED_BYTES):
            raise FormatError(
                f"the {self._kind} data inflates to more than {_MOST_RATIO:,} times its size. If it is sound, unpack "
                "it first"
            )
        return piece
