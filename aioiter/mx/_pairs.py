"""InsightFace's validation sets."""

from __future__ import annotations

from aioiter._core.arguments import StrPath, file_path
from aioiter._formats.face_pairs import parse_pairs
from aioiter.mx._chunks import chunks_of


def load_pairs(path: StrPath) -> tuple[list[bytes], list[bool]]:
    """Read a file such as lfw.bin, in place of `pickle.load`, which would run any code that the file names.

    Args:
        path: A path or a URL.

    Returns:
        The encoded images, and for each two of them whether they show the same person.
    """
    with chunks_of(file_path("path", path)) as chunks:
        return parse_pairs(b"".join(chunks))
