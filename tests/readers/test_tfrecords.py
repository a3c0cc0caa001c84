import bz2
import contextlib
import gzip
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import Batcher, FormatError, PadToLongest, ReadOptions, TFRecordReader, TFRecordStream, TFRecordWriter
from aioiter._core import progress
from aioiter._formats.tfrecord.example import encode_example
from tests.golden.shards import EXAMPLES, HERE, KINDS
from tests.support.running import indices, on_both_loops, script
from tests.support.shards import outcomes, plain, tf_frame

NAMES = list(EXAMPLES[0])
EXPECTED = [{name: values[0] if len(values) == 1 else values for name, values in each.items()} for each in EXAMPLES]


def write_ours(path):
    with TFRecordWriter(path, index=False) as writer:
        for each in EXAMPLES:
            writer.write(
                {name: values if name in KINDS else np.array(values, np.int64) for name, values in each.items()}
            )
    return path


@pytest.mark.parametrize("suffix", ["", ".gz", ".zz"])
def test_tensorflows_files_read_as_they_were_written(suffix):
    reader = TFRecordReader(path := HERE / f"theirs.tfrecord{suffix}", data=NAMES, lists=[])
    for samples in reader, TFRecordStream(path, data=NAMES), [reader[at] for at in range(12)]:
        assert [plain(sample.data) for sample in samples] == EXPECTED
    assert [type(reader[1].data[name]) for name in NAMES[:3]] == [bytes, np.int64, np.float32]
    assert indices(Batcher(TFRecordReader(path), 5, shuffle=True, seed=1)) == indices(
        Batcher(TFRecordReader(HERE / "ours.tfrecord"), 5, shuffle=True, seed=1)
    )


def test_the_writer_gives_what_tensorflow_was_shown(tmp_path):
    assert write_ours(tmp_path / "a").read_bytes() == (HERE / "ours.tfrecord").read_bytes()


def test_sequences_and_features_of_no_kind():
    (sample,) = TFRecordReader(HERE / "theirs-sequence.tfrecord", data=["frames", "ragged", "nothing"], label="weight")
    assert (plain(sample.data), sample.label) == (
        {"frames": [[1, 2], [3, 4]], "ragged": [1, [2, 3]], "nothing": []},
        0.25,
    )


def test_vectors_of_varying_length_are_padded():
    data, _ = next(Batcher(TFRecordReader(HERE / "theirs.tfrecord", data="tokens"), 4, collate=PadToLongest(9)))
    assert (data["data"][:, :2].tolist(), data["length"].tolist()) == (
        [[9, 9], [-(2**63), 9], *[[-(2**63), 2**63 - 1]] * 2],
        [0, 1, 2, 3],
    )


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize(
    ("feature", "value"),
    [
        ("1a 05 08 01 08 ac 02", [1, 300]),
        ("1a 06 08 01 0a 02 02 03", [1, 2, 3]),
        ("12 05 0d 00 00 80 3f", 1.0),
        ("1a 02 08 01 1a 02 08 02", [1, 2]),
        ("1a 02 08 01 0a 03 0a 01 61", b"a"),
        ("1a 02 0a 00", []),
        ("0a 02 0a 00", b""),
        ("1a 03 0a 01 05 38 01", 5),
    ],
)
def test_every_spelling_of_a_feature(feature, value, copies):
    message = bytes.fromhex(feature)
    entry = b"\x0a\x01a\x12" + bytes([len(message)]) + message
    payload = bytes([10, len(entry) + 2, 10, len(entry)]) + entry
    assert [plain(each.data) for each in TFRecordStream(tf_frame(payload) * copies, data="a")] == [value] * copies


INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**22)
VALUES = [
    st.binary(),
    st.integers(0, 40_000).map(bytes),
    INTEGERS,
    st.floats(width=32, allow_nan=False),
    st.lists(INTEGERS, min_size=2),
]


@given(st.data())
def test_examples_read_back(data):
    kinds = data.draw(st.dictionaries(st.text(min_size=1, max_size=4), st.sampled_from(VALUES), min_size=1, max_size=3))
    examples = data.draw(st.lists(st.fixed_dictionaries(kinds, optional={"other": INTEGERS}), min_size=8, max_size=10))
    file = b"".join(tf_frame(encode_example(each)) for each in examples)
    for name in kinds:
        assert [plain(each.data) for each in TFRecordStream(file, data=name)] == [each[name] for each in examples]


def test_a_missing_feature_lists_the_others():
    with pytest.raises(
        FormatError, match=r"theirs.tfrecord, key 0, offset 0: there is no feature 'image'.*'box', 'image/class"
    ):
        list(TFRecordReader(HERE / "theirs.tfrecord", data="image"))
    with pytest.raises(FormatError, match=r"no tf\.train\.Example"):
        list(TFRecordStream(tf_frame(b"\xff\xff"), data="a"))


@pytest.mark.parametrize("index", [False, True])
def test_one_flipped_bit_costs_one_record(tmp_path, index):
    payloads = [b"%d" % number * 3 for number in range(10)]
    with TFRecordWriter(path := tmp_path / "a.tfrecord", index=index) as writer:
        list(map(writer.write, payloads))
    sound = path.read_bytes()
    for at in [*range(19), *range(19 * 4, 19 * 5), *range(19 * 9, 19 * 10)]:
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        for source in TFRecordReader(path), TFRecordStream(path):
            batch = next(Batcher(source, 10, on_error="skip")).trimmed()
            assert batch.data[0] == payloads[: at // 19] + payloads[at // 19 + 1 :]


@pytest.mark.parametrize("size", [35_615, 40_056])
def test_a_plain_file_that_starts_like_a_compressed_one(tmp_path, size):
    (tmp_path / "a").write_bytes(tf_frame(bytes(size)))
    assert (
        outcomes(TFRecordReader(tmp_path / "a"))
        == [each.data for each in TFRecordStream(tmp_path / "a")]
        == [bytes(size)]
    )


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, bz2.compress])
def test_compression_is_known_by_content_and_a_cut_is_an_error(tmp_path, compress):
    (tmp_path / "shard-1").write_bytes(packed := compress(tf_frame(b"x") * 9))
    (tmp_path / "dataset_info.json").write_text("{}")
    assert (
        len(TFRecordReader(tmp_path))
        == len(list(TFRecordStream([packed[at : at + 1] for at in range(len(packed))])))
        == 9
    )
    (tmp_path / "shard-1").write_bytes(packed[:-2])
    for kind in TFRecordReader, TFRecordStream:
        with pytest.raises(FormatError, match=r"shard-1.*truncated"):
            list(kind(tmp_path / "shard-1"))


def test_inflating_takes_little_memory(tmp_path):
    with gzip.open(tmp_path / "a", "wb", 1) as file:
        for _ in range(200):
            file.write(tf_frame(bytes(1 << 20)))
    code = "import aioiter, sys, tracemalloc as t; t.start(); "
    code += "print(len(aioiter.TFRecordReader(sys.argv[1])), t.get_traced_memory()[1])"
    count, peak = map(int, script(code, tmp_path / "a").stdout.split())
    assert count == 200 and peak < 30e6


@pytest.mark.parametrize("name", ["a.tfrecord.idx", "a.idx", "a.tfindex"])
@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("\ufeff0 17\r\n\r\n17\t18\r\n", None),
        ("0 17\n", "lists 17 bytes"),
        ("0 17\n18 17\n", "entry 2"),
        ("0 35\n", "shorter"),
        ("", "lists 0"),
        ("v1.2 3\n", "an offset and a size"),
    ],
)
def test_indexes(tmp_path, name, text, error):
    (tmp_path / "a.tfrecord").write_bytes(tf_frame(b"a") + tf_frame(b"bc"))
    (tmp_path / name).write_text(text, newline="")
    with pytest.raises(FormatError, match=error) if error else contextlib.nullcontext():
        assert [sample.data for sample in TFRecordReader(tmp_path / "a.tfrecord")] == [b"a", b"bc"]


@on_both_loops
async def test_large_records_are_scanned_by_their_headers_and_the_scan_is_cached(bucket, tmp_path):
    (bucket.folder / "a.tfrecord").write_bytes(tf_frame(bytes(3 << 20)) * 20)
    for options, most in (
        (None, 6e6),
        (ReadOptions(cache_dir=tmp_path / "cache"), 70e6),
        (ReadOptions(cache_dir=tmp_path / "cache"), 1e5),
    ):
        before = bucket.counters()["bytes"]
        async with TFRecordReader(f"{bucket.url}/a.tfrecord", options=options) as reader:
            await reader.scan()
            assert len(reader) == 20 and bucket.counters()["bytes"] - before < most


def test_reading_in_order_needs_no_scan(bucket):
    for number in range(3):
        (bucket.folder / f"a-0000{number}-of-00003").write_bytes(tf_frame(bytes(5000)) * 6000)
    next(Batcher(TFRecordReader(f"{bucket.url}/a@3"), 10, prefetch_bytes=0))
    assert bucket.counters()["bytes"] < 60e6


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['google_crc32c'] = None; import aioiter; len(aioiter.TFRecordReader(sys.argv[1]))"
    assert "aioiter[tfrecord]: pip install" in script(code, HERE / "ours.tfrecord", check=False).stderr


def test_a_long_scan_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", -1)
    monkeypatch.setattr(progress, "begin", progress._LogOnce)
    assert len(TFRecordReader([HERE / "ours.tfrecord"])) == 12
    assert ["`aioiter index`" in message for message in caplog.messages if "scanning" in message] == [True]
