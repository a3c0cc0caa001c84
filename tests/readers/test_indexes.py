"""An index belongs to one version of one file."""

import os
import pickle

import numpy as np
import pytest

from aioiter import Batcher, BlockShuffle, FormatError, IdxReader, RecordReader, RecordWriter, StorageError, write_idx
from tests.support.files import numbered, offsets_of, overwrite, write_records
from tests.support.running import real_labels


def write(path, count):
    with RecordWriter(path) as writer:
        for at in range(count):
            writer.write(b"x", key=100 + at)
    return path


@pytest.mark.parametrize(
    "names", [("t.rec-0-of-2", "t.rec-1-of-2"), ("t.rec.0", "t.rec.1"), ("t.rec", "t.bin"), ("t.a", "t.rec")]
)
def test_no_two_files_share_an_index(tmp_path, names):
    paths = [write(tmp_path / name, count) for name, count in zip(names, (5, 2), strict=True)]
    assert RecordReader(paths).keys.tolist() == [100, 101, 102, 103, 104, 100, 101]


@pytest.mark.parametrize(("first", "second"), [("t", "t.rec"), ("t.rec", "t")])
def test_a_writer_refuses_another_files_index(tmp_path, first, second):
    write(tmp_path / first, 3)
    with pytest.raises(FileExistsError, match="is the index of"):
        write(tmp_path / second, 1)
    assert RecordReader(tmp_path / first).keys.tolist() == [100, 101, 102]


def test_the_older_name_serves_a_single_file_only(tmp_path, caplog):
    write_records(first := tmp_path / "t.rec-0-of-2", [(0, b"x")] * 2, keys=[8, 9])
    assert RecordReader(first).keys.tolist() == [8, 9]
    write_records(second := tmp_path / "t.rec-1-of-2", [(0, b"x")], keys=[5])
    assert len(RecordReader([first, second])) == 3
    assert ["t.idx could be the index of" in message for message in caplog.messages] == [True]
    second.unlink()
    with RecordWriter(first, index=False) as writer:
        writer.write(b"new")
    assert os.listdir(tmp_path) == [first.name]


@pytest.mark.parametrize("cut", [0, 3, 40])
@pytest.mark.parametrize("record", [50, 99])
def test_a_cut_file_beside_its_whole_index(rec, record, cut):
    os.truncate(rec, offsets_of(rec)[record] + cut)
    with pytest.raises(FormatError, match=f"key {record}.*truncated"):
        len(RecordReader(rec))
    assert sorted(real_labels(Batcher(RecordReader(rec), 8, shuffle=True, on_error="skip"))) == list(range(record))


def test_a_state_does_not_load_into_a_reader_with_another_count(rec):
    index = rec.with_suffix(".idx")
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:50]))
    listed, scanned = (Batcher(RecordReader(rec, index=each), 10, shuffle=True) for each in (None, False))
    for saver, loader in (listed, scanned), (scanned, listed):
        with pytest.raises(ValueError, match="samples is"):
            loader.load_state_dict(saver.state_dict())


def test_a_pickled_copy_reads_the_version_that_was_opened(rec):
    opened, unopened = RecordReader(rec), RecordReader(rec)
    len(opened)
    numbered(rec.with_name("new.rec"), 7).replace(rec)
    rec.with_name("new.idx").replace(rec.with_suffix(".idx"))
    with pytest.raises(StorageError, match="changed"):
        len(pickle.loads(pickle.dumps(opened)))
    assert len(pickle.loads(pickle.dumps(unopened))) == 7


@pytest.mark.parametrize("offset", [2**64 - 8, 8 - 2**31])
def test_an_offset_that_wrapped(rec, offset):
    rec.with_suffix(".idx").write_text(f"0\t0\n1\t{offset}\n")
    with pytest.raises(FormatError, match=r"line 2.*wrapped"):
        len(RecordReader(rec))


def test_a_flipped_bit_in_a_count_decides_no_allocation(tmp_path):
    write_idx(path := tmp_path / "labels", np.zeros(100, np.uint8))
    overwrite(path, 4, b"\x01")
    with pytest.raises(FormatError, match="100 of the 16,777,316"):
        next(Batcher(IdxReader(path), 4, shuffle=BlockShuffle(), on_error="skip"))
