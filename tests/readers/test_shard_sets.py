"""A set of shards reads whole and in its order, or is an error."""

import gzip
import json
import shutil

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, FormatError, RecordReader, TarReader, TFRecordReader
from aioiter._cli.main import main
from tests.golden.sorted_ranges import batcher_for, labels_of, write_shards
from tests.support.files import GOLDEN, numbered, overwrite, snapshot
from tests.support.shards import tar_bytes

FORMATS = {
    "rec": (aioiter.RecordWriter, RecordReader, aioiter.RecordStream, bytes),
    "tfrecord": (aioiter.TFRecordWriter, TFRecordReader, aioiter.TFRecordStream, bytes),
    "tar": (aioiter.TarWriter, TarReader, aioiter.TarStream, lambda content: {"x": content}),
}
DAMAGE = {
    "empty": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
    "flipped": lambda content: bytes([content[0] ^ 1]) + content[1:],
    "page": lambda content: b"<html>Not found</html>",
    "pointer": lambda content: b"version https://git-lfs.github.com/spec/v1\n",
}
every_format = pytest.mark.parametrize("kind", FORMATS)


def write(kind, path, numbers, **options):
    writing, _, _, record = FORMATS[kind]
    with writing(path, **options) as writer:
        for number in numbers:
            writer.write(record(b"%08d" % number))


def numbers_in(reader):
    return [int(each.data["x"] if isinstance(each.data, dict) else each.data) for each in reader]


@every_format
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("index", [True, False])
def test_a_damaged_shard_is_an_error_however_the_set_is_named(tmp_path, kind, damage, index):
    paths = [tmp_path / f"part-{number}" for number in range(3)]
    for path in paths:
        write(kind, path, range(4), index=index)
    paths[1].write_bytes(DAMAGE[damage](paths[1].read_bytes()))
    for names in tmp_path, tmp_path / "part-?", tmp_path / "part-{0..2}", paths:
        with pytest.raises(FormatError, match="part-1"):
            list(FORMATS[kind][1](names))
    assert main(["convert", str(tmp_path), str(tmp_path / "out.tar")])


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["a-0-of-3", "a-2-of-3"], "a-1-of-3: this shard is missing"),
        (["a-2-of-2"], "a-1-of-2: this shard is missing"),
        (["a-0-of-1", "a-0-of-2", "a-1-of-2"], "different sets"),
        (["train-0.rec", "val-0.rec"], r"several splits: train \(train-0.rec\), val"),
        (["x-train.tfrecord-0-of-1", "x-extra.tfrecord-0-of-1"], "several splits: extra .* train"),
        *((["a.rec", copy], "copy of") for copy in ("a.rec.gz", "a.rec.bak", "a.rec.1", "a (1).rec", "a copy.rec")),
        (["a-1-of-2", "a-2-of-2", "b-0-of-1", "trainers.rec", "latest.rec"], None),
    ],
)
def test_the_names_in_a_folder(tmp_path, names, complaint):
    for name in names:
        numbered(tmp_path / name, 2, index=False)
    if complaint is None:
        assert len(RecordReader(tmp_path)) == 2 * len(names)
    else:
        with pytest.raises(FormatError, match=complaint):
            len(RecordReader(tmp_path))


@every_format
def test_a_manifest_gives_the_order_and_notices_every_change(tmp_path, kind):
    reading = FORMATS[kind][1]
    write(kind, tmp_path / "a-%d", range(12), shard_bytes=1)
    assert numbers_in(reading(tmp_path)) == numbers_in(reading(tmp_path / "a-*")) == list(range(12))
    assert numbers_in(reading(tmp_path / "a-{11..9}")) == [11, 10, 9]
    write(kind, tmp_path / "a-3", [99])
    with pytest.raises(FormatError, match="a-3: the shard is damaged or was replaced"):
        len(reading([tmp_path / "a-2", tmp_path / "a-3"]))
    (tmp_path / "a-3").unlink()
    for names in tmp_path, tmp_path / "a-*":
        with pytest.raises(FormatError, match=r"a-3: this shard is missing.*aioiter index"):
            len(reading(names))
    assert numbers_in(reading(tmp_path / "a-1*")) == [1, 10, 11]
    assert main(["index", str(tmp_path)]) == 0
    assert numbers_in(reading(tmp_path)) == [0, 1, 2, *range(4, 12)]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:50],
        lambda text: text.replace('"a-0"', '"../a-0"'),
        lambda text: text.replace('"a-0"', '"a-1"'),
        lambda text: text.replace('"records": 1', '"records": -1'),
        lambda text: text.replace('"aioiter_manifest": 1', '"aioiter_manifest": 2'),
        lambda text: "[" * 100_000,
    ],
)
def test_a_damaged_manifest_is_named(tmp_path, change):
    write("rec", tmp_path / "a-%d", range(2), shard_bytes=1)
    path = tmp_path / ".aioiter/a-N.manifest"
    path.write_text(change(path.read_text()))
    with pytest.raises(FormatError, match=r"a-N\.manifest: the manifest"):
        len(RecordReader(tmp_path))


@every_format
def test_a_state_knows_its_shards_whatever_is_added_to_them(tmp_path, kind):
    paths = [tmp_path / f"a-{number}" for number in range(12)]
    for number, path in enumerate(paths):
        write(kind, path, range(3 * number, 3 * number + 3), index=False)
    paths[1].write_bytes(gzip.compress(paths[1].read_bytes()))

    def batcher(names):
        return Batcher(FORMATS[kind][1](names), 2, shuffle=True)

    states = batcher(paths[:3]).state_dict(), batcher(tmp_path).state_dict()
    for others in paths[2::-1], paths[3:6]:
        with pytest.raises(ValueError, match="contents is"):
            batcher(others).load_state_dict(states[0])
    assert main(["index", str(tmp_path)]) == 0
    batcher(paths[:3]).load_state_dict(states[0])
    batcher(tmp_path).load_state_dict(states[1])


def test_a_state_knows_idx_files_and_lists_by_their_content(tmp_path):
    for number in range(2):
        aioiter.write_idx(tmp_path / f"{number}", np.full((9, 3), number, np.uint8))
        (tmp_path / f"{number}.lst").write_text(f"0\t0\t{number}\n1\t0\t{1 - number}\n")
    for reading, suffix in (aioiter.IdxReader, ""), (aioiter.ImageListReader, ".lst"):
        with pytest.raises(ValueError, match="contents is"):
            first, second = (Batcher(reading(tmp_path / f"{number}{suffix}"), 1) for number in range(2))
            second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("case", json.loads((GOLDEN / "sorted_ranges.json").read_text()), ids=lambda case: case["name"])
def test_a_state_from_when_ranges_were_sorted_gives_each_remaining_sample_once(tmp_path, case):
    write_shards(tmp_path)
    (batcher := batcher_for(tmp_path, case["name"])).load_state_dict(case["state"])
    first = labels_of([next(batcher)])
    (again := batcher_for(tmp_path, case["name"])).load_state_dict(batcher.state_dict())
    assert first + labels_of(iter(again)) == case["rest"]
    following = labels_of(iter(again))
    assert len(set(following[again.batch_size :])) == len(following[again.batch_size :]) > 0


def test_an_old_state_of_a_view_of_a_range_says_what_to_do(tmp_path):
    write_shards(tmp_path)
    batcher = Batcher(RecordReader(tmp_path / "{0..11}.rec").select(slice(20)), 2)
    state = batcher.state_dict()
    del state["contents"]
    with pytest.raises(ValueError, match="sorted list of the names"):
        batcher.load_state_dict(state)


@every_format
@pytest.mark.parametrize("streams", [False, True])
def test_max_skipped_counts_the_records_that_are_lost(tmp_path, kind, streams):
    write(kind, path := tmp_path / "a", range(400), index=False)
    whole = path.read_bytes()

    def skipped(**options):
        batcher = Batcher(FORMATS[kind][1 + streams](path), 16, on_error="skip", **options)
        delivered = sum(len(batch.trimmed().key) for batch in batcher)
        return batcher.statistics().skipped, 400 - delivered

    overwrite(path, len(whole) // 4, b"\xff" * (len(whole) // 2))
    counted, lost = skipped()
    assert lost >= 200 and abs(counted - lost) <= 2
    with pytest.raises(FormatError, match="records are lost in this epoch, and max_skipped=100"):
        skipped(max_skipped=100)
    path.write_bytes(whole[: len(whole) // 2 + 3])
    with pytest.raises(FormatError, match=r"truncated.*nothing says how many"):
        skipped()
    assert skipped(max_skipped=1_000_000)[1] in (200, 201)


@pytest.mark.parametrize("link", ["1", "2"])
def test_a_link_in_a_tar_is_an_error_with_or_without_an_index(tmp_path, link):
    (path := tmp_path / "a.tar").write_bytes(tar_bytes([("0.x", b"0"), ("1.x", link), ("2.x", b"2")]))
    (index := tmp_path / "older").write_text("v1.2 2\nx 512 1 0.x\nx 2048 1 2.x\n")
    for source in TarReader(path), TarReader(path, index=index), aioiter.TarStream(path):
        with pytest.raises(FormatError, match=r"'1\.x' is a link"):
            list(source)


def test_a_tar_whose_second_half_is_zeros(tmp_path):
    content = tar_bytes([(f"{number}.x", b"x") for number in range(400)])
    (path := tmp_path / "a.tar").write_bytes(content[:204_800].ljust(len(content), b"\0"))
    for source in TarReader(path), aioiter.TarStream(path):
        with pytest.raises(FormatError, match="more zeros"):
            list(source)


def test_an_empty_class_folder_keeps_its_number(tmp_path):
    for name in "ant", "bee", "cat", "__MACOSX":
        (tmp_path / name).mkdir()
    for name in "ant", "cat":
        (tmp_path / name / "0.jpg").touch()
    reader = aioiter.ImageFolderReader(tmp_path)
    assert (reader.classes, reader.labels.tolist()) == (["ant", "bee", "cat"], [0, 2])


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_no_command_replaces_an_input(tmp_path, monkeypatch, force):
    monkeypatch.chdir(tmp_path)
    for number in 1, 2:
        numbered(tmp_path / f"a-{number}.rec", 5)
    aioiter.write_idx("items", np.zeros((2, 3, 3), np.uint8))
    aioiter.write_idx("b.idx", np.zeros(2, np.uint8))
    shutil.copy("items", "image.rec")
    (tmp_path / "a.lst").write_text("0\t0\timage.rec\n")
    before = snapshot(tmp_path)
    for command in [
        "convert a-1.rec a-%d.rec --shard-bytes 60",
        "convert a-1.rec a-1.idx --to tar",
        "convert items b.rec --labels b.idx",
        "split a-1.rec a-1.idx c.rec --sizes 2 3",
        "merge a-1.rec a-2.rec a-2.rec",
        "show items -o items",
        "pack a.lst image.rec",
    ]:
        assert main([*command.split(), *force]) == 2, command
    assert main(["convert", "items", "a-%d.rec", "--shard-bytes", "60"]) == 2
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("suffix", ["tar", "tfrecord"])
def test_convert_gives_all_labels_one_type(tmp_path, suffix):
    if suffix == "tfrecord":
        pytest.importorskip("google_crc32c")
    with aioiter.RecordWriter(tmp_path / "a.rec") as writer:
        for label in 1, 2, 2.5:
            writer.write(b"x", label)
    assert main(["convert", str(tmp_path / "a.rec"), output := str(tmp_path / f"a.{suffix}")]) == 0
    if suffix == "tar":
        assert [each.label for each in TarReader(output, label="label.json")] == [b"[1.0]", b"[2.0]", b"[2.5]"]
    else:
        assert [repr(each.label.item()) for each in TFRecordReader(output, label="label")] == ["1.0", "2.0", "2.5"]
