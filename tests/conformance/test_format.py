"""What every `RecordFormat` does. A new format needs a line in `FORMATS`."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import FormatError
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from tests.fuzz_shards import fuzz
from tests.support.files import framed
from tests.support.shards import tar_bytes, tf_frame

FORMATS = {
    "RecordIO": (RecordIO(header=False), lambda contents: b"".join(map(framed, contents))),
    "TFRecord": (TFRecord(), lambda contents: b"".join(map(tf_frame, contents))),
    "tar": (
        Tar((("data", "x"),)),
        lambda contents: tar_bytes([(f"{at}.x", each) for at, each in enumerate(contents)], 2, 0.5),
    ),
}
CONTENTS = st.lists(
    st.binary(max_size=40) | st.integers(500, 1100).map(lambda size: b"x" * size), min_size=1, max_size=12
)
every_format = pytest.mark.parametrize(("stored", "write"), FORMATS.values(), ids=FORMATS)


def scan(stored, file, step, skips=False):
    scanner, found = stored.scanner(), []
    while True:
        scanner.fed = min(scanner.next_needed, len(file)) if skips else scanner.fed
        piece, kept = file[scanner.fed : scanner.fed + step], scanner.keep_from
        copy.copy(scanner).feed(piece)
        starts, sizes, _ = scanner.feed(piece)
        assert (starts[sizes > 0] >= kept).all()
        found += zip(starts.tolist(), sizes.tolist(), strict=True)
        if not piece:
            return np.array(found, np.int64).reshape(-1, 2).T


def decode(stored, file, starts, sizes):
    return stored.decode(np.frombuffer(file, np.uint8), starts, sizes, np.arange(len(starts)))


@every_format
@given(contents=CONTENTS, step=st.sampled_from([7, 100, 512, 10**6]), skips=st.booleans())
def test_scanning_in_any_pieces_finds_every_record(stored, write, contents, step, skips):
    file = write(contents)
    assert stored.check_start(file[:512]) and 0 < stored.record_bytes(file[:512]) <= len(file)
    columns, incomplete, _ = decode(stored, file, *scan(stored, file, step, skips))
    assert (columns.data["data"], columns.errors, incomplete) == (contents, {}, {})


@every_format
@given(contents=CONTENTS, share=st.floats(0.01, 0.99))
def test_a_cut_file_gives_a_prefix_and_then_damage(stored, write, contents, share):
    starts, sizes = scan(stored, file := write(contents), 10**6)
    cut = starts[-1] + max(int(share * sizes[-1]), 1)
    found = scan(stored, file[:cut], 300)
    assert not found[1][-1] and found[1][:-1].tolist() == sizes[: found.shape[1] - 1].tolist()
    assert decode(stored, file, starts[-1:], cut - starts[-1:]).incomplete[0] > cut - starts[-1]


@every_format
def test_other_files_are_named_and_names_of_indexes_differ(stored, write):
    with pytest.raises(FormatError, match="Git LFS"):
        stored.check_start(b"version https://git-lfs.github.com/spec/v1\n")
    assert stored.record_bytes(bytes(512)) is None
    names = [f"a{stored.suffix}", f"a{stored.suffix}-1", f"a{stored.suffix}-2"]
    assert all(
        stored.index_names(one)[0] != stored.index_names(other)[0] for one, other in itertools.combinations(names, 2)
    )


def test_fuzzing_finds_only_format_errors():
    assert 100 < fuzz(300) < 300
