import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from aioiter import ImageListReader, RecordReader
from tests.support.files import (
    GOLDEN,
    MAGIC,
    face_records,
    idx_bytes,
    numbered,
    offsets_of,
    overwrite,
    write_keyed,
    write_records,
)
from tests.support.pictures import encoded, jpeg, opencv_rgb, picture
from tests.support.running import linux_only, python


@pytest.fixture
def classes(tmp_path):
    images = {
        "dog/b.JPG": jpeg(40, 60),
        "dog/deep/a 猫.png": encoded(picture(30, 20), "PNG"),
        "cat/z.jpeg": jpeg(50, 50, 1),
    }
    for name, data in (images | {"cat/notes.txt": b"x", "cat/._z.jpeg": b"x", ".git/a.jpg": b"x"}).items():
        (tmp_path / "classes" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "classes" / name).write_bytes(data)
    return [(images["cat/z.jpeg"], 0, 0), (images["dog/b.JPG"], 1, 1), (images["dog/deep/a 猫.png"], 1, 2)]


def test_info(run, tmp_path):
    def facts(path, *names):
        return [json.loads(run("info", path, "--json"))[name] for name in names]

    assert facts(GOLDEN / "images.rec", "count", "layout", "images", "labels") == [
        7,
        "plain",
        {"jpg": 6, "png": 1},
        {"min": 0, "mean": 3, "max": 6},
    ]
    assert facts(GOLDEN / "boxes.rec", "layout") == ["detection"]
    assert facts(write_keyed(tmp_path / "f.rec", face_records([3, 2])), "layout", "count", "identities") == [
        "face set",
        5,
        2,
    ]
    (tmp_path / "digits").write_bytes(idx_bytes(np.zeros((4, 2, 3), np.int16)))
    assert facts("digits", "format", "shape", "dtype") == ["IDX", [4, 2, 3], "int16"]
    assert "count         7\n" in python("-m", "aioiter", "info", GOLDEN / "images.rec").stdout


def test_expected_failures_are_one_line(run, tmp_path):
    (tmp_path / "page.rec").write_text("<html>\n\x1b[2J")
    (tmp_path / "empty").mkdir()
    assert "page.rec" in run("info", "page.rec", status=1)
    assert "--no-header" in run("info", GOLDEN / "bare.rec", status=1)
    for words in (
        [],
        ["info"],
        ["info", "missing.rec"],
        ["info", "empty"],
        ["dance"],
        ["pack", "a", "b.rec", "--resize", "0"],
    ):
        assert run(*words, status=2).startswith("aioiter: ")


@pytest.mark.parametrize("index", [[], ["--no-index"]])
def test_verify_lists_every_bad_record(run, tmp_path, index):
    path = numbered(tmp_path / "a.rec", 300, size=9000)
    assert run("verify", path, *index).endswith("300 records, sound\n")
    offsets = offsets_of(path)
    overwrite(path, offsets[3], b"junk")
    overwrite(path, offsets[116] + 4, (50_000).to_bytes(4, "little"))
    overwrite(path, offsets[200] + 8, b"\xff\xff")
    os.truncate(path, offsets[299] + 50)
    lines = run("verify", path, *index, status=1).splitlines()
    assert [line.split(": ")[0] for line in lines[:-1]] == [
        f"{path}, key {at}, offset {offsets[at]}" for at in (3, 116, 200, 299)
    ]


def test_verify_checks_the_index_and_the_images(run, tmp_path):
    good = jpeg(64, 64)
    offsets = write_records(
        path := tmp_path / "a.rec", [(0, good), (0, good[:1500]), (0, good), (0, b"text")], keys=[5, 6, 7, 8]
    )
    run("verify", path)
    assert [line.split(", ")[1] for line in run("verify", path, "--decode", status=1).splitlines()[:-1]] == [
        "key 6",
        "key 8",
    ]
    path.with_suffix(".idx").write_text(f"5\t0\n5\t{offsets[1]}\n9\t12\n")
    report = run("verify", path, status=1)
    assert (
        "key 9, offset 12" in report
        and "key 5: the key occurs more than once" in report
        and "2 records are not listed" in report
    )


@pytest.mark.parametrize("size", [0, 9000])
def test_index(run, tmp_path, size):
    keys = [int.from_bytes(MAGIC, "little"), *range(500, 0, -1)]
    write_records(path := tmp_path / "a.rec", [(0, bytes(size + at % 9)) for at in keys], keys)
    expected = path.with_suffix(".idx").read_bytes()
    assert "--force" in run("index", path, status=2)
    assert "by id" in run("index", path, "--force") and path.with_suffix(".idx").read_bytes() == expected
    write_records(path, [(0, b"a")] * 3, keys=[4, 4, 5])
    assert "by position" in run("index", path, "--force") and RecordReader(path).keys.tolist() == [0, 1, 2]
    path.with_suffix(".idx").unlink()
    os.truncate(path, 50)
    assert "cut off" in run("index", path, status=1) and os.listdir(tmp_path) == ["a.rec"]


def test_pack_and_unpack_are_inverses(run, tmp_path, classes):
    assert run("pack", "classes", "a.rec").startswith("0\tcat\n1\tdog\n")
    assert list(RecordReader("a.rec")) == classes
    run("pack", "classes", "a.rec", status=2)
    run("unpack", "a.rec", "out")
    assert list(ImageListReader("out/a.lst")) == classes
    run("verify", "out/a.lst", "--decode")
    run("unpack", "a.rec", "out", status=2)
    (tmp_path / "out/mine").touch()
    run("unpack", GOLDEN / "boxes.rec", "out", "--force")
    run("pack", "out/boxes.lst", "b.rec")
    assert (tmp_path / "b.rec").read_bytes() == (GOLDEN / "boxes.rec").read_bytes() and (tmp_path / "out/mine").exists()
    run("pack", "classes", "a.rec", "--force", "--resize", 10)
    assert [opencv_rgb(sample.data).shape[:2] for sample in RecordReader("a.rec")] == [(10, 10), (10, 15), (15, 10)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1\t0\tmissing.jpg", "missing.jpg"),
        ("0\t0\tcat/z.jpeg", "already written"),
        ("1\t0\tcat/._z.jpeg", "cannot decode"),
    ],
)
def test_pack_names_the_bad_line_and_leaves_nothing(run, tmp_path, classes, line, cause):
    (tmp_path / "a.lst").write_text(f"0\t0\tcat/z.jpeg\n{line}\n")
    message = run("pack", "a.lst", "a.rec", "--root", "classes", status=1)
    assert "line 2" in message and cause in message and sorted(os.listdir(tmp_path)) == ["a.lst", "classes"]


@pytest.mark.parametrize("index", [[], ["--no-index"]])
def test_unpack_salvages(run, rec, index):
    expected = list(RecordReader(rec))
    overwrite(rec, offsets_of(rec)[7], b"junk")
    os.truncate(rec, offsets_of(rec)[99] + 9)
    assert "2 damaged" in run("unpack", rec, "out", *index, status=1)
    assert list(ImageListReader("out/data.lst")) == expected[:7] + expected[8:99]


def test_show_draws_images_and_boxes(run, tmp_path):
    write_records(
        tmp_path / "a.rec", [([2, 5, 0, 0.25, 0.25, 0.75, 0.75], encoded(np.zeros((64, 64, 3), np.uint8), "PNG"))]
    )
    run("show", "a.rec")
    sheet = opencv_rgb(Path("a.png").read_bytes())[..., ::-1]
    assert (sheet[6 + 96, 6 + 96].tolist(), sheet[6 + 96, 6 + 48].tolist()) == ([0, 0, 0], [75, 25, 230])
    run("show", "a.rec", status=2)
    (tmp_path / "digits").write_bytes(idx_bytes(np.arange(120, dtype=np.float32).reshape(30, 2, 2)))
    assert "24 images" in run("show", "digits")


def test_show_never_replaces_one_of_its_images(run, tmp_path):
    image = tmp_path / "pets/cat/0.png"
    image.parent.mkdir(parents=True)
    image.write_bytes(content := encoded(np.zeros((8, 8, 3), np.uint8), "PNG"))
    assert "as it is an input" in run("show", "pets", "-o", "pets/cat/0.png", "--force", status=2)
    assert image.read_bytes() == content


def test_bench_recommends_by_the_storage(run, mount, remote):
    path = numbered(remote / "a.rec", 1000, size=5000)
    lines = run("bench", path, "--seconds", 1).splitlines()
    assert (lines[5].startswith("Use: "), "method='local'" in lines[-1]) == (True, True)
    link = mount(10, queue=2)  # With larger batches, an exact shuffle would read so small a file right through.
    assert "Use: Batcher(reader, 2, shuffle=aioiter.BlockShuffle())" in run(
        "bench", link.path / "a.rec", "--seconds", 3, "--batch-size", 2
    )


@linux_only
def test_a_progress_bar_shows_only_on_a_terminal(rec):
    import pty
    import termios

    assert python("-m", "aioiter", "verify", rec).stderr == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(
        [sys.executable, "-m", "aioiter", "verify", rec], stderr=terminal, stdout=subprocess.DEVNULL, check=True
    )
    assert b"reading" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(jpeg(8, 8))


def labels_in(path):
    return [sample.label for sample in RecordReader(path)]


@linux_only
def test_pack_follows_links_and_reports_all_that_it_leaves_out(run, tmp_path):
    put(tmp_path, "in/cat/1.jpg", "in/dog/1.jpg", "in/stray.jpg", "in/__MACOSX/._1.jpg", "in/cat/notes", "far/2.jpg")
    for name, target in {"more": "../../far", "up": "..", "gone.jpg": "nowhere"}.items():
        os.symlink(target, tmp_path / "in/cat" / name)
    assert "stray.jpg: this image is in no class folder" in run("pack", "in", "a.rec", status=1)
    said = run("pack", "in", "a.rec", "--skip-bad")
    assert labels_in("a.rec") == [0, 0, 1]
    assert [name for name in ("stray.jpg", "__MACOSX", "notes", "cat/up", "gone.jpg") if name not in said] == []


def test_pack_numbers_a_second_folder_like_the_first(run, tmp_path):
    put(tmp_path, "train/ant/1.jpg", "train/bee/1.jpg", "test/bee/1.jpg", "odd/cow/1.jpg")
    run("pack", "train", "train.rec")
    run("pack", "test", "test.rec", "--classes", "train.classes.txt")
    assert labels_in("test.rec") == [1]
    assert "'cow' is not among" in run("pack", "odd", "odd.rec", "--classes", "train.classes.txt", status=1)


def test_pack_can_skip_bad_images(run, tmp_path):
    put(tmp_path, "in/a/1.jpg", "in/b/3.jpg")
    (tmp_path / "in/a/2.jpg").touch()
    assert "2.jpg" in run("pack", "in", "a.rec", status=1)
    assert "2.jpg" in run("pack", "in", "a.rec", "--skip-bad")
    assert labels_in("a.rec") == [0, 1]


def test_unpack_and_pack_keep_the_labels_of_plain_sets_and_face_sets(run, tmp_path):
    write_records(tmp_path / "a.rec", [(label, jpeg(8, 8)) for label in (1, 2, 10, 30)])
    write_keyed(tmp_path / "b.rec", [(key, label, data and jpeg(8, 8)) for key, label, data in face_records([2, 1])])
    for name in "ab":
        run("unpack", f"{name}.rec", name)
        run("pack", name, f"{name}2.rec")
        assert labels_in(f"{name}2.rec") == labels_in(f"{name}.rec")
    assert "3 images" in run("show", "b.rec", "--count", 3)


@linux_only
def test_unpack_stays_inside_its_folder_and_prints_plain_text(tmp_path):
    overwrite(path := numbered(tmp_path / "a\x1b[31m.rec", 3), 0, b"junk")
    assert "\x1b" not in python("-m", "aioiter", "unpack", path, tmp_path / "one", check=False).stderr
    assert [each.name for each in (tmp_path / "one").glob("*.lst")] == ["a_[31m.lst"]
    (tmp_path / "two").mkdir()
    (tmp_path / "two/2").symlink_to("../one/1")
    assert "is a link" in python("-m", "aioiter", "unpack", path, tmp_path / "two", "--force", check=False).stderr
    assert os.listdir(tmp_path / "one/1") == ["1.bin"]


def test_verify_checks_boxes(run, tmp_path):
    boxes = [[0, 0, 1, 1]] * 4 + [[0, 0, 1], [0.5, 0.5, 0.2, 0.2], [4, 4, 9, 9]]
    write_records(tmp_path / "a.rec", [([2, 5, 1, *box], b"x") for box in boxes])
    for flags, keys in ([], [4, 5, 6]), (["--pixel-boxes"], [4, 5]):
        lines = run("verify", "a.rec", *flags, status=1).splitlines()[:-1]
        assert [line.split(", ")[1] for line in lines] == [f"key {key}" for key in keys]


@pytest.mark.parametrize("command", ["info", "verify", "show"])
def test_a_lists_root(run, tmp_path, command):
    put(tmp_path, "photos/1.jpg")
    (tmp_path / "a.lst").write_text("0\t0\t1.jpg\n")
    run(command, "a.lst", status=1)
    assert "1" in run(command, "a.lst", "--root", "photos")


def test_split_keeps_every_record_whole(run, tmp_path):
    write_records(path := tmp_path / "a.rec", [(at % 2, b"%d" % at) for at in range(20)], keys=range(50, 70))
    run("split", path, "b.rec", "c.rec", "--sizes", 0.8, 0.2, "--stratify")
    assert sorted([*RecordReader("b.rec"), *RecordReader("c.rec")], key=lambda each: each.key) == list(
        RecordReader(path)
    )
    assert sorted(labels_in("c.rec")) == [0, 0, 1, 1]
    run("split", path, "d.rec", "a.rec", "--sizes", 10, 10, "--force", status=2)


def test_face_sets_stay_face_sets_when_merged_and_split(run, tmp_path):
    for name, counts in ("a", [2, 1]), ("b", [1, 3]):
        write_keyed(tmp_path / f"{name}.rec", face_records(counts))
    run("merge", "a.rec", "b.rec", "same.rec", status=2)
    run("merge", "a.rec", "b.rec", "same.rec", "--shared-labels")
    assert sorted(labels_in("same.rec")) == [0, 0, 0, 1, 1, 1, 1]
    run("merge", "a.rec", "b.rec", "c.rec", "--offset-labels")
    assert (labels_in("c.rec"), RecordReader("c.rec").identities.tolist()) == (
        [0, 0, 1, 2, 3, 3, 3],
        [[0, 2], [2, 3], [3, 4], [4, 7]],
    )
    run("split", "c.rec", "d.rec", "e.rec", "--sizes", 4, 3)
    *each, total = map(json.loads, run("info", "{d,e}.rec", "--json").splitlines())
    assert [facts["layout"] for facts in each] == ["face set"] * 2
    assert (total["count"], total["class_counts"]) == (7, {"0": 2, "1": 1, "2": 1, "3": 3})
