"""A reader's rows as a stream of Arrow's."""

from __future__ import annotations

from typing import Any

from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.extras import needs_extra
from aioiter._formats.arrow_building import rows_array, table_array
from aioiter._formats.arrow_widening import Misfit, conformed, without_placeholders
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
        batches = (pyarrow.RecordBatch.from_struct_array(table_array(each, schema)) for each in pieces)
        return pyarrow.RecordBatchReader.from_batches(schema, batches)
    rows = [row for each in pieces for row in items_of(without_errors(each.completed()))]
    try:
        array = rows_array([row if isinstance(row, dict) else {"data": row} for row in rows], {})
    except Misfit as misfit:
        raise ValueError(f"row {misfit.row} does not fit a table: {misfit}") from None
    return pyarrow.table(pyarrow.RecordBatch.from_struct_array(conformed(array, without_placeholders(array.type))))
