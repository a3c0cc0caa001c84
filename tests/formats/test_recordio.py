import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter._formats.diagnose import CUT_OFF
from aioiter._formats.recordio import frames as recordio
from aioiter._formats.recordio.scanner import RecordScanner
from tests.support.files import MAGIC, framed, packed, part

payloads = st.lists(
    st.one_of(st.just(MAGIC), st.binary(min_size=4, max_size=4), st.binary(max_size=9)), max_size=8
).map(b"".join)
steps = st.sampled_from([1, 3, 8, 50, 10_000])


def boundaries(data, step, parts="mxnet", limit=None):
    framer, spans = RecordScanner(parts, limit), []
    for chunk in [*(data[at : at + step] for at in range(0, len(data), step)), b""]:
        found = framer.feed(chunk)
        spans += [
            (start, found.damage.get(start, size))
            for start, size in zip(found.starts.tolist(), found.sizes.tolist(), strict=True)
        ]
    return spans


def decode(frames, **options):
    sizes = np.array([len(frame) for frame in frames], np.int64)
    return recordio.decode(np.frombuffer(b"".join(frames), np.uint8), sizes.cumsum() - sizes, sizes, **options)


@given(st.lists(payloads, max_size=6), steps)
def test_frames_round_trip_however_they_are_cut(records, step):
    frames = [recordio.frame(payload) for payload in records]
    assert frames == [framed(payload) for payload in records]
    assert decode(frames, header=False, parts="mxnet").contents == records
    sizes = list(map(len, frames))
    assert boundaries(b"".join(frames), step) == list(zip(itertools.accumulate([0, *sizes]), sizes, strict=False))


@given(
    st.lists(st.tuples(st.one_of(st.floats(width=32), st.lists(st.floats(width=32), min_size=1, max_size=3)), payloads))
)
def test_labels_round_trip(records):
    frames = [recordio.frame(recordio.encode_header(label, 1, 2), content) for label, content in records]
    decoded = decode(frames, header=True, parts="mxnet")
    assert decoded.contents == [content for _, content in records]
    for stored, (label, _) in zip(decoded.labels, records, strict=True):
        np.testing.assert_array_equal(np.frombuffer(stored, "<f4"), np.float32(label).ravel())


@given(st.lists(payloads, min_size=1, max_size=6), st.data(), steps)
def test_damage_is_found_the_same_however_the_bytes_are_cut(records, data, step):
    content = bytearray(b"".join(framed(packed(1, payload)) for payload in records))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    content = bytes(content[: data.draw(st.integers(0, len(content)))])
    spans = boundaries(content, step)
    assert spans == boundaries(content, 10_000)
    whole = [content[start : start + size] for start, size in spans if isinstance(size, int)]
    assert not decode(whole, header=True, parts="mxnet").incomplete


@pytest.mark.parametrize("step", [300_000, 300_001, 300_002, 300_003])
def test_large_chunks_are_searched_in_place(step):
    frames = [framed(MAGIC * (at % 2) + bytes(at % 23)) for at in range(60_000)]
    assert [size for _, size in boundaries(b"".join(frames), step)] == list(map(len, frames))


GOOD = part(0, b"good")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"junkjunkjunk", "no record starts here"),
        (part(3, b"last"), "kind 3 cannot start"),
        (part(5, b"what"), "kind 5 cannot start"),
        (part(1, b"open"), "kind 0 cannot continue"),
        (part(1, b"odd") + part(3, b""), 'parts="concat"'),
        (MAGIC + (4000).to_bytes(4, "little") + b"long", "runs over the start of another record"),
    ],
)
def test_damage_takes_the_place_of_one_record(bad, reason):
    first, (start, fault), last = boundaries(GOOD + bad + GOOD, 5)
    assert (first, start, last) == ((0, 12), 12, (12 + len(bad), 12))
    assert reason in fault


@pytest.mark.parametrize("cut", range(1, 27))
def test_every_cut_inside_a_record_is_noticed(cut):
    record = part(1, b"open") + part(3, b"close")
    assert boundaries(GOOD + record[:cut], 7) == [(0, 12), (12, CUT_OFF)]


def test_other_writers_may_leave_the_magic_in_their_data():
    assert boundaries(part(0, GOOD) + GOOD, 100, parts="concat") == [(0, 20), (20, 12)]
