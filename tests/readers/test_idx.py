import gzip
import lzma
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from aioiter import Batcher, FormatError, IdxReader, IdxStream, ReadOptions
from tests.support.files import IDX_CODES, idx_bytes
from tests.support.running import real_labels, until_error

PACKERS = [
    bytes,
    gzip.compress,
    lzma.compress,
    lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:]) + bytes(8),
]
IMAGES, LABELS = np.arange(240, dtype=np.uint8).reshape(20, 3, 4), np.arange(20, dtype=np.uint8)


@pytest.fixture
def pair(tmp_path):
    for name, array in ("images", IMAGES), ("labels", LABELS):
        (tmp_path / name).write_bytes(idx_bytes(array))
    return tmp_path / "images", tmp_path / "labels"


@given(
    array=arrays.arrays(st.sampled_from(list(IDX_CODES)), arrays.array_shapes(max_dims=4, min_side=0, max_side=4)),
    pack=st.sampled_from(PACKERS),
    memory_bytes=st.sampled_from([0, 1 << 20]),
)
def test_every_type_rank_and_compression(tmp_path, array, pack, memory_bytes):
    (path := tmp_path / "no-suffix").write_bytes(pack(idx_bytes(array)))
    with IdxReader(path, path, options=ReadOptions(memory_bytes=memory_bytes)) as reader:
        assert len(reader) == len(array)
        for batch in Batcher(reader, 3, shuffle=True):
            for got in batch.data[0], batch.label[0]:
                np.testing.assert_array_equal(got, array[batch.index], strict=True)
                assert got.flags.c_contiguous and got.flags.writeable


def test_type_scale_shape_and_layout(pair):
    reader = IdxReader(
        *pair, scale=1 / 256, transpose=True, shape=(1, -1, 3), layout="NCHW", label_dtype="int64", label_layout="N"
    )
    batch = next(Batcher(reader, 5))
    np.testing.assert_array_equal(
        batch["data"], (IMAGES[:5].swapaxes(1, 2)[:, None] / 256).astype(np.float32), strict=True
    )
    assert [(*each, each.dtype, each.layout) for each in batch.provide_data + batch.provide_label] == [
        ("data", (5, 1, 4, 3), np.float32, "NCHW"),
        ("label", (5,), np.int64, "N"),
    ]
    np.testing.assert_array_equal(next(Batcher(IdxReader(pair[0], layout="TNC"), 5)).data[0], IMAGES[:5].swapaxes(0, 1))
    assert IdxReader(pair[0])[3].label == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shape": (5,)}, "does not fit"), ({"layout": "NC"}, "names 2 axes"), ({"label_layout": "NC"}, "label_layout")],
)
def test_arguments_that_do_not_fit_the_file(pair, options, message):
    with pytest.raises(ValueError, match=message):
        len(IdxReader(*pair, **options))


def test_a_cast_that_changes_a_value_is_an_error(pair):
    batches, error = until_error(Batcher(IdxReader(*pair, dtype="int8"), 5), FormatError)
    assert (len(batches), error.key) == (2, 10)
    assert "cannot hold the value 128" in str(error)


def test_counts_must_agree(pair):
    pair[1].write_bytes(idx_bytes(LABELS[:19]))
    with pytest.raises(FormatError, match=r"19 labels.*20 items"):
        len(IdxReader(*pair))


@pytest.mark.parametrize("policy", ["pad", "discard"])
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
def test_a_cut_off_file_gives_its_good_batches_first(pair, pack, policy):
    whole = pack(idx_bytes(IMAGES))
    pair[0].write_bytes(whole[: whole.index(IMAGES[19].tobytes()) + 5])
    batches, error = until_error(Batcher(IdxReader(*pair), 6, last_batch=policy), FormatError)
    assert real_labels(batches) == list(range(18))
    assert (error.path, error.offset, "truncated" in str(error)) == (str(pair[0]), 16 + 19 * 12, True)
    with pytest.raises(FormatError, match="truncated"):
        len(IdxReader(*pair))
    assert real_labels(Batcher(IdxReader(*pair), 6, on_error="skip")) == list(range(19))


WRONG_FILES = {
    "byte-swapped": b"\0\0\x08\x01" + (10_000).to_bytes(4, "little") + bytes(10_000),
    "little-endian": b"\x01\x08\0\0" + bytes(8),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "text that starts '404": b"404: Not Found",
    "RecordReader": b"0\t0\n1\t7016\n",
    "empty": b"",
    "inside its header": b"\0\0\x08\x03\0\0",
    "goes on after": idx_bytes(LABELS) + b"more",
    "truncated|max_item_bytes": b"\0\0\x08\x03" + b"\0\x10\0\0" * 3,
    "impossible": b"\0\0\x08\x04" + b"\xff" * 16,
    "cut off": gzip.compress(idx_bytes(LABELS))[:-3],
    "damaged": gzip.compress(idx_bytes(LABELS))[:-8] + bytes(8),
}


@pytest.mark.parametrize("kind", [IdxReader, IdxStream])
@pytest.mark.parametrize("cause", WRONG_FILES)
def test_a_wrong_file_is_named_with_its_cause_and_little_memory(tmp_path, cause, kind):
    (path := tmp_path / "wrong").write_bytes(WRONG_FILES[cause])
    tracemalloc.start()
    try:
        _, error = until_error(kind(path), FormatError)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert error.path == str(path) and error.offset is not None
    assert any(word in str(error) for word in cause.split("|"))


def test_a_large_compressed_file_is_shuffled_in_bounded_memory(tmp_path):
    array = np.repeat(np.arange(4000, dtype=np.int32), 2500).reshape(4000, 2500)
    (path := tmp_path / "large").write_bytes(gzip.compress(idx_bytes(array), 1))
    tracemalloc.start()
    try:
        batcher = Batcher(
            IdxReader(path, options=ReadOptions(memory_bytes=1 << 20)), 20, shuffle=True, prefetch_bytes=1 << 20
        )
        assert all((batch.data[0] == batch.index[:, None]).all() for batch in batcher)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 3
    finally:
        tracemalloc.stop()


@given(pack=st.sampled_from(PACKERS), data=st.data())
def test_damaged_bytes_raise_nothing_but_format_errors(tmp_path, pack, data):
    content = bytearray(pack(idx_bytes(IMAGES)))
    content[data.draw(st.integers(0, min(len(content) - 1, 40)))] = data.draw(st.integers(0, 255))
    (path := tmp_path / "damaged").write_bytes(content[: data.draw(st.integers(0, len(content) + 200))])
    for kind in IdxReader, IdxStream:
        try:
            assert b"".join(sample.data.tobytes() for sample in kind(path)) in (IMAGES.tobytes(), bytes(content[16:]))
        except FormatError as error:
            assert error.path == str(path)
