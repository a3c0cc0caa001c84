"""What every `RecordFormat` does. A new format needs a line in `FORMATS`."""

import copy
import gzip
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import FormatError
from aioiter._cli.main import main
from aioiter._formats.fields import Inputs
from aioiter._formats.idx_items import Idx
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter.abc import Blocks, Columns, Format
from aioiter.testing import check_format
from tests.fuzz_shards import fuzz
from tests.support.files import framed
from tests.support.running import effort
from tests.support.shards import tar_bytes, tf_frame

FORMATS = {
    "RecordIO": (RecordIO(header=False), lambda contents: b"".join(map(framed, contents))),
    "TFRecord": (TFRecord(), lambda contents: b"".join(map(tf_frame, contents))),
    "tar": (
        Tar(Inputs.of("x", None)),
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
    return stored.decode_records(np.frombuffer(file, np.uint8), starts, sizes, np.arange(len(starts)))


@every_format
@given(contents=CONTENTS, step=st.sampled_from([7, 100, 512, 10**6]), skips=st.booleans())
def test_scanning_in_any_pieces_finds_every_record(stored, write, contents, step, skips):
    file = write(contents)
    assert stored.check_start(file[:512]) and 0 < stored.record_bytes(file[:512]) <= len(file)
    columns, incomplete, _ = decode(stored, file, *scan(stored, file, step, skips))
    assert (columns.fields["data"], columns.errors, incomplete) == (contents, {}, {})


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
    tries = effort(quick=90, thorough=300)
    assert tries / 3 < fuzz(tries) < tries


@every_format
def test_it_passes_the_suite_and_is_known_by_its_content(tmp_path, stored, write):
    contents = [bytes(30) + b"%d" % number for number in range(20)]
    (tmp_path / "plain").write_bytes(write(contents))
    (tmp_path / "packed").write_bytes(gzip.compress(write(contents)))
    check_format(stored, tmp_path / "plain", contents)
    assert len(aioiter.FileReader(tmp_path / "plain")) == len(aioiter.FileReader(tmp_path / "packed")) == 20


def test_idx_passes_the_suite(tmp_path):
    aioiter.write_idx(tmp_path / "a", items := np.arange(24, dtype=np.int16).reshape(4, 2, 3))
    check_format(Idx(), tmp_path / "a", items)
    assert next(aioiter.Batcher(aioiter.FileReader(tmp_path / "a"), 4))["data"].tolist() == items.tolist()


class Runs(Format):
    """Each byte is a sample, in blocks of up to five."""

    def matches(self, name, head):
        return name.endswith(".runs")

    def index(self, file):
        sizes = [min(5, file.size - offset) for offset in range(0, file.size, 5)]
        return Blocks(range(0, file.size, 5), sizes, rows=sizes)

    def decode(self, chosen):
        values = np.frombuffer(b"".join(chosen), np.uint8).copy()
        if 255 in values:
            raise FormatError("255 is no value")
        return Columns({"value": values, "odd": values % 2}, chosen.keys)


def test_blocks_of_several_rows(tmp_path):
    (tmp_path / "0.runs").write_bytes(bytes(range(13)))
    check_format(Runs(), tmp_path / "0.runs", [{"value": at, "odd": at % 2} for at in range(13)])
    (tmp_path / "1.runs").write_bytes(bytes([255, 0, 0, 0, 0, 13]))
    reader = aioiter.FileReader(tmp_path, Runs(), data="value", label="odd")
    batches = aioiter.Batcher(reader, 4, shuffle=True, last_batch="keep", on_error="skip")
    assert sorted(value for values, _ in batches for value in values) == list(range(14))
    assert reader.select(slice(3)).labels.tolist() == [0, 1, 0]
    with pytest.raises(FormatError, match=r"1\.runs, key 14, offset 0: 255"):
        reader[14]


def test_a_folder_of_several_formats_or_of_none(tmp_path):
    for name in "RecordIO", "tar":
        (tmp_path / name).write_bytes(FORMATS[name][1]([b"x" * 30]))
    with pytest.raises(FormatError, match="several formats"):
        len(aioiter.FileReader(tmp_path))
    (tmp_path / "page").write_text("<html>")
    with pytest.raises(FormatError, match=r"not a file of a known format.*<html>"):
        len(aioiter.FileReader(tmp_path / "page"))


@every_format
@pytest.mark.parametrize("is_indexed", [False, True])
def test_records_come_through_the_methods_that_a_user_writes(tmp_path, stored, write, is_indexed):
    class Wrapped(Format):
        """It has only the seam of the format that it wraps, and adds a mark to what that decodes."""

        is_sequential = True
        matches, index, index_names = stored.matches, stored.index, stored.index_names

        def decode(self, chosen):
            columns = stored.decode(chosen)
            return Columns({"data": [each + b"!" for each in columns.fields["data"]]}, columns.keys, columns.errors)

    contents = [bytes(30), b"short", b"long" * 100_000, *[b"x"] * 50]
    (path := tmp_path / f"a{stored.suffix}").write_bytes(write(contents))
    if is_indexed:
        assert main(["index", "--no-header", str(path)]) == 0
    assert [sample.data for sample in aioiter.FileReader(path, Wrapped())] == [each + b"!" for each in contents]


def test_earlier_damage_is_not_blamed_for_a_cut_tfrecord():
    file = b"junk" * 5 + tf_frame(bytes(100)) + tf_frame(b"x")[:5]
    scanner = TFRecord().scanner(max_record_bytes=50)
    reasons = [*scanner.feed(file).damage.values(), *scanner.feed(b"").damage.values()]
    assert len(reasons) == 3 and "cut off" in reasons[-1]
