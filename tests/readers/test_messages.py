"""Errors name the real cause, and damage takes bounded memory."""

import io
import os
import pickle
import tarfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import (
    Batcher,
    BlockShuffle,
    BufferShuffle,
    FormatError,
    IdxReader,
    ImageListReader,
    RecordReader,
    mx,
    write_idx,
)
from tests.support.files import face_records, idx_bytes, write_keyed, write_records
from tests.support.running import linux_only


@pytest.mark.parametrize(("mode", "reader"), [("w", RecordReader), ("w", IdxReader), ("w:gz", IdxReader)])
def test_a_tar_archive(rec, mode, reader):
    with tarfile.open(path := rec.with_name("download"), mode) as archive:
        archive.add(rec, "data.rec")
    with pytest.raises(FormatError, match="tar archive"):
        len(reader(path))


def test_a_pickle(tmp_path):
    (path := tmp_path / "lfw.bin").write_bytes(pickle.dumps(([b"image"], [True])))
    with pytest.raises(FormatError, match="pickle"):
        len(RecordReader(path))


@pytest.mark.parametrize(
    ("text", "cause"), [("0 3 a.jpg", "spaces"), ("1\ta.jpg\t3", "InsightFace"), ("0\t3 4\ta.jpg", "spaces")]
)
def test_lists_of_other_kinds(tmp_path, text, cause):
    (path := tmp_path / "a.lst").write_text(text)
    with pytest.raises(FormatError, match=f"line 1.*{cause}"):
        len(ImageListReader(path))


def test_a_missing_key_names_the_file(rec):
    for look_up in (
        RecordReader(rec).position,
        mx.recordio.MXIndexedRecordIO(rec.with_suffix(".idx"), rec, "r").read_idx,
    ):
        with pytest.raises(KeyError, match=r"data\.\w+ has no key 700") as caught:
            look_up(700)
        assert caught.value.args[0] == 700


def test_the_dotted_mnist_name(tmp_path):
    write_idx(tmp_path / "t10k-images.idx3-ubyte", np.zeros(3, np.uint8))
    with pytest.raises(FileNotFoundError, match=r"there is .*t10k-images\.idx3-ubyte"):
        len(IdxReader(tmp_path / "t10k-images-idx3-ubyte"))


@pytest.mark.parametrize("reader", [RecordReader, IdxReader, ImageListReader])
def test_an_open_file(reader):
    with pytest.raises(TypeError, match="not an open file"):
        reader(io.BytesIO(b"x"))


@linux_only
def test_a_list_that_names_a_fifo(tmp_path):
    os.mkfifo(tmp_path / "x.jpg")
    (tmp_path / "a.lst").write_text("0\t0\tx.jpg\n")
    with pytest.raises(FormatError, match=r"x\.jpg: not a regular file"):
        ImageListReader(tmp_path / "a.lst")[0]


def sound_file(folder, kind):
    if kind == "idx":
        (path := folder / "items").write_bytes(idx_bytes(np.ones((12, 2), np.uint8)))
        return path, IdxReader(path)
    if kind == "faces":
        return write_keyed(path := folder / "a.rec", face_records([2, 3])), RecordReader(path)
    write_records(path := folder / "a.rec", [([2, 5, 1, 0, 0, 1, 1], b"xyz")] * 6)
    return path, RecordReader(path, detection=kind == "boxes", index=kind != "scanned")


@given(
    kind=st.sampled_from(["idx", "faces", "boxes", "plain", "scanned"]),
    shuffle=st.sampled_from([False, True, BlockShuffle(), BufferShuffle(5)]),
    on_error=st.sampled_from(["raise", "skip"]),
    data=st.data(),
)
def test_a_flipped_bit_raises_only_format_errors_in_little_memory(tmp_path, kind, shuffle, on_error, data):
    path, reader = sound_file(tmp_path, kind)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1) | st.integers(0, 11))] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with Batcher(reader, 4, shuffle=shuffle, on_error=on_error, max_skipped=20, last_batch="pad") as batcher:
            assert all(len(batch.index) == 4 for batch in batcher)
    except FormatError as error:
        assert error.path == str(path)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 50e6
