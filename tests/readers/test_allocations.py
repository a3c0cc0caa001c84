"""No number in a file decides how much memory or disk reading it takes."""

import bz2
import contextlib
import struct
import tracemalloc

import numpy as np
import pytest

import aioiter
from aioiter import FormatError, mx
from tests.support.files import face_records, idx_bytes, write_keyed, write_records
from tests.support.running import effort
from tests.support.shards import tar_bytes, tf_frame

LARGE = [struct.pack("<f", 2.0**30), struct.pack("<f", 2.0**48), b"\xff\xff\xff\x1f", b"\x1f\xff\xff\xff", b"7777"]
BOX = [2, 5, 1, 0.1, 0.1, 0.5, 0.5]


def read_faces(path):
    reader = aioiter.RecordReader(path)
    return reader.identities, reader.labels


CASES = {
    "faces": (lambda path: write_keyed(path, face_records([2, 1])), read_faces),
    "boxes": (
        lambda path: write_records(path, [(BOX[:2], b"x"), (BOX, b"y")]),
        lambda path: list(aioiter.RecordReader(path, detection=True)),
    ),
    "idx": (
        lambda path: path.write_bytes(idx_bytes(np.zeros((3, 2, 2), np.uint8))),
        lambda path: next(aioiter.Batcher(aioiter.IdxReader(path), 2, shuffle=True, on_error="skip")),
    ),
    "tfrecord": (lambda path: path.write_bytes(tf_frame(b"abc") * 2), lambda path: list(aioiter.TFRecordReader(path))),
    "tar": (lambda path: path.write_bytes(tar_bytes([("a.x", b"1")])), lambda path: list(aioiter.TarReader(path))),
}


@pytest.mark.parametrize("kind", CASES)
def test_a_large_number_anywhere_in_a_file(tmp_path, kind):
    write, read = CASES[kind]
    write(path := tmp_path / "a.rec")
    whole = path.read_bytes()
    read(path)
    tracemalloc.start()
    try:
        for at in range(0, min(len(whole), effort(quick=120, thorough=320)), 4):
            for number in LARGE:
                path.write_bytes(whole[:at] + number + whole[at + 4 :])
                with contextlib.suppress(FormatError):
                    read(path)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reading", [aioiter.TarReader, aioiter.IdxReader])
def test_a_file_that_inflates_beyond_reason_is_refused(tmp_path, reading):
    head = struct.pack(">HBBI", 0, 8, 1, 2**32 - 1) if reading is aioiter.IdxReader else b""
    (path := tmp_path / "a.bz2").write_bytes(bz2.compress(head) + bz2.compress(bytes(4 << 20)) * 1000)
    with pytest.raises(FormatError, match=r"a\.bz2: the bzip2 data inflates to more than 1,100 times"):
        len(reading(path))


def test_mnist_iter_refuses_swapped_files(tmp_path):
    aioiter.write_idx(tmp_path / "images", np.zeros((4, 2, 2), np.uint8))
    aioiter.write_idx(tmp_path / "labels", np.zeros(4, np.uint8))
    with pytest.raises(mx.base.MXNetError, match="swapped"):
        mx.io.MNISTIter(image=tmp_path / "labels", label=tmp_path / "images", batch_size=2).next()
