"""The framing of Arrow's files."""

import pytest

from aioiter import ArrowReader, FormatError
from tests.support.running import need

need("pyarrow", "parquet")

import pyarrow as pa


def write(path, new, batches):
    table = pa.table({"id": range(2 * batches), "kind": pa.array(["a", "b"] * batches).dictionary_encode()})
    with new(str(path), table.schema) as writer:
        writer.write_table(table, 2)
    return table


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_cut_or_zeroed_file_never_ends_early_in_silence(tmp_path, new):
    table = write(path := tmp_path / "a.arrow", new, 3)
    whole = path.read_bytes()
    for at in range(8, len(whole), 8):
        for content in whole[:at], whole[:at] + bytes(8) + whole[at + 8 :]:
            path.write_bytes(content)
            try:
                with ArrowReader(path) as reader:
                    assert len(list(reader)) == len(table), at
            except FormatError as error:
                assert "a.arrow" in str(error)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_small_batches_are_read_many_at_a_time(tmp_path, new):
    write(tmp_path / "a.arrow", new, 2000)
    with ArrowReader(tmp_path / "a.arrow") as reader:
        assert reader.column("id").tolist() == list(range(4000))
        assert reader.statistics().requests < 100
