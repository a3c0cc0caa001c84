"""A reader's rows as a stream of Arrow's."""

from __future__ import annotations

from typing import Any

from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.extras import needs_extra
from aioiter._formats.arrow_values import as_arrow
from aioiter._items.samples import items_of, without_errors
from aioiter._readers.handle import SourceHandle
from aioiter._readers.iteration import pieces_of


def arrow_stream(handle: SourceHandle) -> Any:
    """A table's rows stay in Arrow. Others must all be read first, since only they can show their types."""
    with needs_extra("parquet", "Arrow"):
        import pyarrow
    handle.count(allow_damage=False)
    pieces = map(without_errors, pieces_of(handle, NEVER_CANCELLED, completes=False))
    if (schema := handle.wait_until_open().describe().schema()) is not None:
        return pyarrow.RecordBatchReader.from_batches(schema, (as_arrow(each, schema) for each in pieces))
    rows = [row for each in pieces for row in items_of(without_errors(each.completed()))]
    return pyarrow.table(pyarrow.chunked_array([pyarrow.array(rows)])) if rows else pyarrow.table({})
