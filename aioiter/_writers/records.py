"""Write a .rec and its .idx."""

from __future__ import annotations

import os
from typing import Any, Self

import numpy as np

from aioiter._core.arguments import StrPath, file_path, integer
from aioiter._formats.labels import pack_exactly
from aioiter._formats.record_index import index_beside, index_line
from aioiter._formats.recordio import encode_header, frame
from aioiter._writers.drafts import Draft, publish

OPEN, CLOSED, ABORTED, FAILED = "open", "closed", "aborted", "broken by an earlier failure, so nothing was written"


class RecordDrafts:
    """A data set under way: the sync and the async writer differ only in who makes these calls."""

    def __init__(self, path: StrPath, index: StrPath | bool | None, header: bool) -> None:
        self.path = file_path("path", path)
        beside = index_beside(self.path)
        self._index = file_path("index", index) if not isinstance(index, bool | None) else index is not False and beside
        if self._index and os.path.normpath(self._index) == os.path.normpath(self.path):
            raise ValueError(f"the records and their index cannot both be written to {self.path}")
        self._header = header
        self._keys: set[int] = set()
        self._offset = 0
        self.drafts: list[Draft] = []
        self.state = OPEN

    def require_open(self) -> None:
        if self.state != OPEN:
            raise ValueError(f"the writer of {self.path} is {self.state}")

    def encode(self, data: Any, label: Any, key: int | None, id2: int) -> tuple[int, bytes, bytes]:
        """The record's key, frames and index line. If this raises, the writer is as it was."""
        self.require_open()
        key = len(self._keys) if key is None else integer("key", key)
        if key in self._keys or key >= 2**63:
            raise ValueError(f"{self.path}: key {key} {'was already written' if key in self._keys else 'is too large'}")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"a record's data must be bytes, not {type(data).__name__}")
        if not self._header and np.size(label) and label is not None:
            raise ValueError("with header=False, a record has no place for a label")
        try:
            head = encode_header(_exact_label(label), key, integer("id2", id2)) if self._header else b""
            frames = frame(head, data)
        except ValueError as error:
            raise ValueError(f"{self.path}, key {key}: {error}") from None
        line = index_line(key, self._offset)
        self._keys.add(key)
        self._offset += len(frames)
        return key, frames, line

    def create(self) -> None:
        for path in [self.path, *filter(None, [self._index])][len(self.drafts) :]:
            self.drafts.append(Draft(str(path)))

    def finish(self) -> None:
        self.create()
        for draft in self.drafts:
            draft.finish()

    def publish(self) -> None:
        # A reader would pair the new records with an old index beside them, even if the new one goes elsewhere.
        stale = [index_beside(self.path)] if os.path.exists(self.path) and index_beside(self.path) != self.path else []
        publish(self.drafts, [*map(os.path.realpath, stale), *(draft.path for draft in self.drafts[1:])])
        self.state = CLOSED

    def stop(self, state: str) -> None:
        if self.state == OPEN:
            self.state = state

    def discard(self) -> None:
        for draft in self.drafts:
            draft.discard()


def _exact_label(label: Any) -> Any:
    if label is None:
        return 0.0
    values = np.asarray(label)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"a label must be a number or a sequence of numbers that float32 can hold, not {label!r:.60}")
    pack_exactly(values.ravel().tolist())
    return label


class RecordWriter:
    """Writes a `.rec` and its `.idx`, byte for byte as MXNet does. Both get their names when it is closed.

    Until then, and after an exception in its `with` block, an existing data set stays as it was.

    index: where the index goes. By default that is beside the records, and False writes none.
    header: False writes the bare data, with no label or id.
    """

    def __init__(self, path: StrPath, *, index: StrPath | bool | None = None, header: bool = True) -> None:
        self._files = RecordDrafts(path, index, header)

    def write(self, data: bytes, label: Any = None, key: int | None = None, *, id2: int = 0) -> int:
        """Add a record, and return its key, which by default is its position. The label is a number or a vector."""
        key, *pieces = self._files.encode(data, label, key, id2)
        try:
            self._files.create()
            for draft, piece in zip(self._files.drafts, pieces, strict=False):
                draft.file.write(piece)
        except BaseException:
            self._stop(FAILED)
            raise
        return key

    def close(self) -> None:
        """Complete the files. Raises if a write failed or it was aborted, since nothing will then appear."""
        if self._files.state != CLOSED:
            self._files.require_open()
            try:
                self._files.finish()
                self._files.publish()
            finally:
                self._stop(FAILED)

    def abort(self) -> None:
        """Throw away what was written. After `close()` this does nothing."""
        self._stop(ABORTED)

    def _stop(self, state: str) -> None:
        self._files.stop(state)
        self._files.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if kind is None and self._files.state != ABORTED:
            self.close()
        self.abort()
