"""Parquet and Arrow, with pyarrow and `datasets` as oracles."""

import contextlib
import datetime
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import ArrowReader, Batcher, BlockShuffle, FormatError, ParquetReader
from aioiter._formats.arrow import Arrow
from aioiter._formats.parquet import Parquet
from aioiter.testing import check_format
from tests.support.running import linux_only, need, script

need("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

TABLE = pa.table(
    {
        "text": [f"row {at}" for at in range(12)],
        "small": pa.array(range(12), "int8"),
        "holes": [None if at == 7 else 2**60 + at for at in range(12)],
        "tokens": [None if at == 2 else [at] * (at % 3) for at in range(12)],
        "gappy": [[1, None] if at == 4 else [1, 2] for at in range(12)],
        "nested": [{"name": str(at), "boxes": [[0.5, 1.5]] * (at % 2), "nothing": None} for at in range(12)],
        "kind": pa.array(["a", "b", None] * 4).dictionary_encode(),
        "a.b": [datetime.date(2020, 1, at + 1) for at in range(12)],
    }
)


def write_arrow(table, path, rows, new=pa.ipc.new_stream):
    with new(str(path), table.schema) as writer:
        writer.write_table(table, rows)


WRITERS = {
    "parquet": (lambda table, path, rows: pq.write_table(table, path, rows, write_page_checksum=True), Parquet()),
    "stream": (write_arrow, Arrow()),
    "file": (lambda table, path, rows: write_arrow(table, path, rows, pa.ipc.new_file), Arrow()),
}


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else getattr(value, "tolist", lambda: value)()


@pytest.fixture
def on_disk(monkeypatch, tmp_path):
    """Even small data is decoded to the disk, under this folder."""
    monkeypatch.setattr("aioiter._readers.stored_rows.HELD_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp"


@pytest.mark.parametrize("rows", [5, 100])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_row_is_what_pyarrow_reads_in_any_order(tmp_path, on_disk, kind, rows):
    write, stored = WRITERS[kind]
    write(TABLE, path := tmp_path / "a", rows)
    with aioiter.FileReader(path) as reader:
        samples = list(reader)
        assert [plain(each.data) for each in samples] == TABLE.to_pylist()
        assert [type(value) for value in samples[4].data.values()][:5] == [str, np.int8, np.int64, np.ndarray, list]
        shuffled = Batcher(reader, 5, shuffle=True, collate=lambda samples, rng: (samples, ()))
        assert repr(sorted((each for batch in shuffled for each in batch["data"]), key=lambda each: each.key)) == repr(
            samples
        )
        assert list(on_disk.rglob("*.block"))
        assert reader.column("holes").tolist() == TABLE["holes"].to_pylist()
    check_format(stored, path, samples)


def test_a_null_never_becomes_a_number(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet", 6)
    first, second = Batcher(ParquetReader(tmp_path, data="text", label="holes"), 6)
    assert first["label"].dtype == np.int64 and second["label"][:3] == [2**60 + 6, None, 2**60 + 8]


def numbered(folder, counts=(300, 0, 500), rows=50, width=100):
    first = 0
    for number, count in enumerate(counts):
        ids = pa.array(range(first, first + count), "int64")
        noise = pa.array([np.random.default_rng(at).bytes(width) for at in range(count)], "binary")
        pq.write_table(pa.table({"id": ids, "noise": noise}), folder / f"{number}.parquet", rows + 7 * number)
        first += count
    return folder


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """The row groups of this test's files, as they are decoded. An earlier test's reader may still be decoding too."""
    blocks, real = [], Parquet._batches

    def batches(self, chosen):
        (block,) = chosen.blocks
        if Path(block.file.name).is_relative_to(tmp_path):
            blocks.append((block.file.name, block.number))
        return real(self, chosen)

    monkeypatch.setattr(Parquet, "_batches", batches)
    return blocks


@pytest.mark.parametrize("view", ["whole", "mask", "map", "concat"])
@pytest.mark.parametrize("shuffle", [False, BlockShuffle(1, 20_000), True])
def test_a_row_group_is_decoded_about_once(tmp_path, on_disk, decoded, monkeypatch, shuffle, view):
    monkeypatch.setattr("aioiter._readers.recent_rows.RECENT_BYTES", 30_000)
    with ParquetReader(numbered(tmp_path), data="noise", label="id") as reader:
        views = {
            "mask": reader.select(np.arange(800) % 8 > 0),
            "map": reader.map(lambda sample: sample),
            "concat": aioiter.concat([reader]),
        }
        labels = np.concatenate([ids for _, ids in Batcher(views.get(view, reader), 16, shuffle=shuffle)])
    assert sorted(labels) == [at for at in range(800) if view != "mask" or at % 8]
    assert len(set(decoded)) == 14 and len(decoded) <= 20


def test_one_huge_row_group_is_never_held_whole(tmp_path, monkeypatch):
    for name in (
        "_formats.parquet.PIECE_BYTES",
        "_formats.parquet._FETCHED_AT_ONCE",
        "_readers.recent_rows.RECENT_BYTES",
    ):
        monkeypatch.setattr(f"aioiter.{name}", 1 << 20)
    reader = ParquetReader(numbered(tmp_path, [4000], 10**6, 10_000), data="noise", label="id")
    tracemalloc.start()
    try:
        assert [at for _, ids in Batcher(reader, 20, prefetch_bytes=4 << 20) for at in ids] == list(range(4000))
        assert tracemalloc.get_traced_memory()[1] < 30 << 20  # It has 40 MB.
    finally:
        tracemalloc.stop()


def test_only_the_named_columns_are_fetched(tmp_path):
    reader = ParquetReader(numbered(tmp_path, [2000], 500, 2000), data="noise")
    assert reader.column("id").tolist() == list(range(2000)) and reader.statistics().bytes_read < 200_000


@linux_only
@pytest.mark.parametrize("is_cached", [False, True])
def test_ranks_share_what_is_decoded_and_the_last_one_removes_it(tmp_path, on_disk, decoded, is_cached):
    (tmp_path / "data").mkdir()
    options = aioiter.ReadOptions(cache_dir=tmp_path / "cache" if is_cached else None)
    readers = [
        ParquetReader(numbered(tmp_path / "data") if not rank else tmp_path / "data", options=options)
        for rank in range(2)
    ]
    ids = [
        at
        for rank, each in enumerate(readers)
        for batch in Batcher(each, 8, shuffle=True, rank=rank, world_size=2)
        for at in batch["id"]
    ]
    assert (sorted(ids), len(decoded)) == (list(range(800)), 14)
    for reader in readers:
        assert len(list(tmp_path.glob("tmp/**/*.block"))) == (not is_cached)
        reader._handle.close().wait()
    assert not list(on_disk.rglob("*.block"))


@linux_only
def test_what_a_killed_job_has_decoded_is_removed_by_the_next(tmp_path, on_disk):
    code = """
        import aioiter, os, sys
        aioiter._readers.stored_rows.HELD_BYTES = 0
        next(aioiter.Batcher(reader := aioiter.ParquetReader(sys.argv[1], data="id"), 800, shuffle=True))
        os._exit(0)
    """
    script(code, numbered(tmp_path), env=os.environ | {"TMPDIR": str(on_disk)})
    left = list(on_disk.rglob("*.block"))
    with ParquetReader(tmp_path) as reader:
        next(Batcher(reader, 8, shuffle=True))
        assert left and not any(path.exists() for path in left)


def test_an_exact_shuffle_that_cannot_fit_is_refused_before_any_download(tmp_path, on_disk, decoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**6, 10**6 - 9000, 9000))
    with pytest.raises(aioiter.StorageError, match="BlockShuffle"):
        next(Batcher(ParquetReader(numbered(tmp_path)), 8, shuffle=True))
    assert decoded == []


def test_damage_costs_its_row_group(tmp_path):
    pq.write_table(
        pa.table({"id": range(30)}), path := tmp_path / "a.parquet", 10, write_page_checksum=True, compression=None
    )
    content = bytearray(path.read_bytes())
    content[content.index(np.arange(12, 15).tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match=r"a\.parquet, key 10, offset \d+: row group 1 is damaged.*checksum"):
        list(ParquetReader(path))
    assert [at for batch in Batcher(ParquetReader(path), 4, on_error="skip") for at in batch["id"]] == [
        *range(10),
        *range(20, 30),
    ]


@pytest.mark.parametrize("kind", WRITERS)
def test_files_that_are_not_whole_or_not_alike(tmp_path, kind):
    write, stored = WRITERS[kind]
    tables = {"a": {"x": [1], "y": [None]}, "b": {"x": [2], "y": ["s"]}, "c": {"x": [0.5], "y": ["s"]}, "d": {"x": [1]}}
    for name, columns in tables.items():
        write(pa.table(columns), tmp_path / name, 1)
    (tmp_path / "e").write_bytes((tmp_path / "a").read_bytes()[:200])
    (tmp_path / "f").write_text("version https://git-lfs.github.com/spec/v1")
    assert len(aioiter.FileReader([tmp_path / "a", tmp_path / "b"])) == 2
    for other, message in {
        "c": "differ in x: double here, and int64",
        "d": "differ in the columns",
        "e": "truncated",
        "f": "LFS",
    }.items():
        with pytest.raises(FormatError, match=message):
            len(aioiter.FileReader([tmp_path / "a", tmp_path / other], stored))
    with pytest.raises(FormatError, match="no column 'z'; the file has 'x', 'y'"):
        len(aioiter.FileReader(tmp_path / "a", data="z"))


@pytest.mark.parametrize("kind", WRITERS)
@given(st.data())
def test_flipped_bytes_raise_only_format_errors(tmp_path, kind, data):
    WRITERS[kind][0](TABLE.select(["text", "tokens", "kind"]), path := tmp_path / "a", 5)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    with contextlib.suppress(FormatError), contextlib.closing(aioiter.FileReader(path, WRITERS[kind][1])) as reader:
        assert len(list(reader)) == len(reader)


@pytest.mark.filterwarnings("ignore")
def test_what_datasets_saves_opens_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    datasets, pillow = pytest.importorskip("datasets"), pytest.importorskip("PIL.Image")
    from aioiter.image import DecodeImage

    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    rows = datasets.Dataset.from_dict({"image": list(map(pillow.fromarray, pixels)), "label": range(6)})
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(tmp_path / "saved/train").map(lambda row: {"label": 9})
    rows.to_parquet(tmp_path / "a.parquet")
    decode = DecodeImage(layout="NHWC", dtype="uint8", input="image")
    sources = [
        ArrowReader(tmp_path / "saved/train"),
        ParquetReader(tmp_path / "a.parquet", data=["image"], label=["label"]),
    ]
    for source in (
        *sources,
        aioiter.FileReader(tmp_path / "saved/train"),
        rows,
        aioiter.ArrayReader({"image": pixels, "label": range(6)}),
    ):
        batch = next(Batcher(source, 6, transform=decode))
        assert np.array_equal(batch["image"], pixels) and list(batch["label"]) == list(range(6))
    for kind in ArrowReader, aioiter.FileReader:
        with pytest.raises(FormatError, match=r"splits: test .*, train"):
            len(kind(tmp_path / "saved"))


def test_an_encrypted_column_is_an_error_and_the_others_are_read(tmp_path):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    table = pa.table({"open": [1, 2], "secret": [3, 4]})
    settings = encryption.EncryptionConfiguration("a", column_keys={"b": ["secret"]}, plaintext_footer=True)
    factory = encryption.CryptoFactory(lambda connection: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(table, path := tmp_path / "a.parquet", encryption_properties=properties)
    with pytest.raises(FormatError, match=r"a\.parquet.*the column 'secret' is encrypted"):
        len(ParquetReader(path))
    assert [sample.data for sample in ParquetReader(path, data="open")] == [1, 2]
