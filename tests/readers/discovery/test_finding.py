"""Which files are the data set, with pyarrow and `datasets` as oracles."""

import json
import os
import pickle
import random

import pytest

import aioiter
from aioiter import Batcher, FormatError, dataset
from tests.support.pictures import jpeg
from tests.support.running import need

need("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

SIDE_FILES = "README.md", "LICENSE", "_SUCCESS", ".gitattributes", "_temporary/0/part-0.parquet", ".cache/a.parquet"


def put(root, *names):
    """Each file's rows have its name."""
    for name in names:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.table({"file": [name] * 2}), path)
        elif name.endswith(".jpg"):
            path.write_bytes(jpeg(8, 8))
        else:
            contents = {".jsonl": json.dumps({"file": name}), ".csv": f"file\n{name}", ".json": '{"a": 1}'}
            path.write_text(contents.get(path.suffix, "words"))
    return root


def files_in(data):
    return list(dict.fromkeys(row["file"] for row in data))


def in_both_places(bucket, **options):
    return [dataset(root, **options) for root in (bucket.folder / "set", "s3://data/set")]


@pytest.mark.parametrize("seed", range(8))
def test_partitions_and_depths_are_those_of_pyarrow(bucket, seed):
    import pyarrow.dataset

    rng = random.Random(seed)
    choices = [["year=2023", "year=07", "year=__HIVE_DEFAULT_PARTITION__"], ["to=a%2Fb", "to=1"], ["x", "y z"]]
    levels = rng.sample(choices, rng.randint(1, 3))
    folders = ["/".join(map(rng.choice, levels)) for _ in range(6)] + ["/".join(level[0] for level in levels)]
    root = put(
        bucket.folder / "set", *(f"{folder}/part-{at}.parquet" for at, folder in enumerate(folders)), *SIDE_FILES
    )
    ignored = ["_", ".", "README", "LICENSE"]
    table = pyarrow.dataset.dataset(root, partitioning="hive", ignore_prefixes=ignored).to_table()
    for data in *in_both_places(bucket), dataset(f"{root}/**/*.parquet"):
        assert list(data) == table.to_pylist()
        assert pa.table(data) == table
        for name in table.column_names:
            assert data[name].tolist() == table[name].to_pylist()
    reversed_names = table.column_names[::-1]
    assert pa.table(dataset(root, columns=reversed_names)) == table.select(reversed_names)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(10))
def test_splits_are_those_of_datasets(bucket, seed):
    discovery, rng = pytest.importorskip("datasets.data_files"), random.Random(seed)
    layouts = "data/{}-0000{}-of-00002", "{}/part-{}", "v1/my_{}/a/{}", "{}-{}", "files/x.{}_{}"
    words = ["train", "holdout", "test_sft"] if seed % 5 == 0 else ["training", "dev", "eval"]
    names = [layouts[seed % 5].format(word, at) for word in rng.sample(words, rng.randint(1, 3)) for at in range(2)]
    root = put(bucket.folder / "set", *(f"{name}.parquet" for name in names), "README.md", "dataset_infos.json")
    found = discovery.DataFilesDict.from_patterns(discovery.get_data_patterns(str(root)), str(root))
    for split, paths in found.items():
        for data in in_both_places(bucket, split=str(split)):
            assert files_in(data) == [os.path.relpath(path, root) for path in sorted(paths)]
    if len(found) > 1:
        with pytest.raises(FormatError) as caught:
            len(dataset(root))
        assert all(f"{split} (" in str(caught.value) for split in found)


CARD = """---
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: [en/b*, en/a*]}
  - {split: absent, path: en/none-*}
- {config_name: fr, data_dir: fr}
- {config_name: out, data_files: ../*.parquet}
---
"""


def test_a_readme_says_which_files_and_in_which_order(tmp_path):
    root = put(tmp_path, "en/a.parquet", "en/b.parquet", "en/c.parquet", "fr/test.parquet", "fr/train.parquet")
    (root / "README.md").write_text(CARD, newline="\r\n")
    assert files_in(dataset(root, split="train")) == ["en/b.parquet", "en/a.parquet"]
    assert files_in(dataset(root, name="fr", split="test")) == ["fr/test.parquet"]
    wrong = {"splits: train .*absent": {}, "no file matches": {"split": "absent"}, "only en, fr": {"name": "de"}}
    for message, options in (wrong | {"within its folder": {"name": "out"}}).items():
        with pytest.raises(FormatError, match=message):
            len(dataset(root, **options))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.parquet", "more/b.parquet"], r"a\.parquet lies beside a folder.*more/b"),
        (["train/a.parquet", "holdout/a.parquet"], r"holdout/a\.parquet: this file is in none of"),
        (["a.parquet", "b.csv"], r"several formats.*b\.csv"),
        (["a.parquet", "b.avro"], r"several formats.*b\.avro"),
        (["a.jsonl", "b.jpg"], r"several formats.*b\.jpg"),
        (["a.parquet", "_delta_log/0.json"], "Delta.*file_uris"),
        (["data/a.parquet", "metadata/v1.metadata.json"], "Iceberg"),
        (["a.parquet", ".hoodie/hoodie.properties"], "Hudi"),
        (["data/train-00000-of-00002.parquet"], "train-00001-of-00002.*missing"),
        (["cat/a.jpg", "b.jpg"], r"b\.jpg: this image is in no class folder"),
        (["train/cat/a.jpg", "val/cat/a.jpg"], "several splits: train.*validation"),
        (["a.csv", "b.csv.zip"], r"several formats.*b\.csv\.zip"),
        (["train.txt", "labels.csv"], r"labels\.csv: this file is in none of"),
        (["trainset.csv", "testset.csv"], "several splits"),
        (["notes.md"], r"holds no file of a known format, only notes\.md"),
    ],
)
def test_no_data_is_passed_over_or_mixed_in_silence(tmp_path, names, message):
    with pytest.raises(FormatError, match=message):
        len(dataset(put(tmp_path, *names)))


def test_what_is_data_and_what_is_not(tmp_path):
    root = put(tmp_path, "_a.parquet", "notes.txt", "stats.json", "figure.jpg", "run.py")
    (root / "README.md").write_text("![](figure.jpg)")
    pq.write_table(pa.table({"file": ["000000_0"]}), root / "000000_0")
    assert files_in(dataset(root)) == ["000000_0", "_a.parquet"]
    assert files_in(dataset(put(root, "b.csv"), format="csv")) == ["b.csv"]
    assert len(aioiter.ParquetReader(root)) == 3


def test_a_pattern_does_not_get_round_a_log_but_a_list_does(tmp_path):
    root = put(tmp_path, "k=1/a.parquet", "k=2/a.parquet", "_delta_log/0.json")
    with pytest.raises(FormatError, match="Delta"):
        len(dataset(f"{root}/*/*.parquet"))
    assert dataset([root / "k=2/a.parquet", root / "k=1/a.parquet"])["k"].tolist() == [2, 2, 1, 1]


def test_a_link_to_a_sibling_does_not_double_its_rows(tmp_path):
    os.symlink("2024", put(tmp_path, "2024/a.parquet") / "latest")
    with pytest.raises(FormatError, match="2024 and latest one folder"):
        len(dataset(tmp_path))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_partitions_can_be_named_as_any_column(tmp_path, suffix):
    root = put(tmp_path, f"k=1/a.{suffix}", f"k=2/a.{suffix}")
    assert dataset(root)[-1] == {"file": f"k=2/a.{suffix}", "k": 2}
    assert dataset(root, columns=["k"])[-1] == {"k": 2}
    assert dataset(root / "k=2").columns == ["file"]
    for reader in aioiter.FileReader(root, data="file", label="k"), aioiter.FileReader(root, label=["k"]):
        batch = next(Batcher(reader, 4, shuffle=True))
        assert [f"k={each}/a.{suffix}" for each in batch.label[0]] == batch.data[0]
        assert set(reader.labels) == {1, 2}


def test_a_partition_that_the_files_store_keeps_its_type(tmp_path):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"k": [1.0, 2.0], "x": ["a", "b"]})
    frame.write_parquet(tmp_path, partition_by="k")
    assert list(dataset(tmp_path)) == list(dataset(tmp_path, columns=["k", "x"])) == frame.to_dicts()


def test_a_copy_keeps_the_files_that_were_found(tmp_path):
    data = dataset(put(tmp_path, "train/b.parquet", "test/b.parquet"), split="train")
    assert len(data) == 2
    put(tmp_path, "train/a.parquet")
    assert list(pickle.loads(pickle.dumps(data))) == list(data)


def test_a_repository_costs_few_more_requests_than_a_pattern(bucket):
    root = put(bucket.folder / "set", *(f"data/train-{at:05}-of-00060-{at * 7919:x}.parquet" for at in range(60)))
    (root / "README.md").write_text("---\nconfigs:\n- config_name: default\n  data_files: data/train-*\n---\n")
    readers = dataset("s3://data/set"), aioiter.ParquetReader("s3://data/set/data/*.parquet")
    assert list(map(len, readers)) == [120, 120]
    assert readers[0].statistics().requests <= readers[1].statistics().requests + 5


def test_images_with_classes_with_none_and_with_metadata(tmp_path):
    root = put(tmp_path, "a/train/1.jpg", "a/ship/1.jpg", "a/labels.csv", "b/2.jpg", "b/1.jpg", "c/test/1.jpg")
    assert list(dataset(root / "a", columns=["label", "path"])) == [
        {"label": 0, "path": "ship/1.jpg"},
        {"label": 1, "path": "train/1.jpg"},
    ]
    assert list(dataset(root / "b")) == list(dataset(f"{root}/b/*.jpg"))
    assert dataset(root / "b")[0] == {"image": jpeg(8, 8), "path": "1.jpg"}
    put(root, "c/train/1.jpg", "c/train/2.jpg")
    lines = [{"file_name": name, "ids": [at]} for at, name in enumerate(["train/2.jpg", "test/1.jpg", "./train/1.jpg"])]
    (root / "c/metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    data = dataset(root / "c", split="train")
    assert (data["path"].tolist(), data[1]["ids"], data.columns) == (["2.jpg", "1.jpg"], [2], ["image", "path", "ids"])
    assert next(Batcher(data, 2))["ids"].tolist() == [[0], [2]]
    with pytest.raises(FormatError, match=r"3\.jpg: the metadata does not list"):
        len(dataset(put(root, "c/train/3.jpg") / "c", split="train"))
    (root / "b/metadata.csv").write_text("file_name,text\n../a/ship/1.jpg,out\n")
    with pytest.raises(FormatError, match="no such file"):
        len(dataset(root / "b"))


def test_a_split_is_chosen_among_a_list_and_by_its_own_word(tmp_path):
    root = put(tmp_path, "a/test.csv", "a/eval.csv", "a/train.csv", "b/split=train/a.csv", "b/split=x/a.csv")
    assert files_in(dataset(sorted((root / "a").iterdir()), split="train")) == ["a/train.csv"]
    assert files_in(dataset(root / "a", split="eval")) == ["a/eval.csv"]
    assert files_in(dataset(root / "b", split="train")) == ["b/split=train/a.csv"]
    put(root, "c/train/a.csv", "c/test/a.csv")
    assert files_in(dataset([root / "c/train", root / "c/test"], split="test")) == ["c/test/a.csv"]
    assert files_in(dataset(root / "c/test", split="test")) == ["c/test/a.csv"]


def test_a_configuration_never_gives_the_rows_of_another(tmp_path):
    root = put(tmp_path, "en/a.zip", "en/b.zip", "fr/a.csv", "fr/test.parquet")
    (root / "README.md").write_text(CARD)
    for options in {"split": "train"}, {"split": "train", "format": "csv"}:
        with pytest.raises(FormatError, match=r"en/b\.zip: the README says"):
            len(dataset(root, **options))


def test_a_json_is_data_if_it_holds_rows(tmp_path):
    contents = {"en": '{"a": 1}\n{"a": 2}', "fr": '{"a": 3}', "state": '{"a": 4}\n{"a": 5}', "label2id": '{"b": 0}'}
    for name, content in (contents | {"config": '{"files": [{}]}', "names": '["x"]'}).items():
        (tmp_path / f"{name}.json").write_text(content)
    assert dataset(tmp_path)["a"].tolist() == [1, 2, 3, 4, 5]
    assert len(dataset(f"{tmp_path}/[cs]*.json")) == 2
    (tmp_path / "more.json").write_text('{"data": [{"a": 6}]}')
    assert len(aioiter.JsonlReader(tmp_path)) == 5
    with pytest.raises(FormatError, match=r"wraps its rows.*more\.json"):
        len(dataset(tmp_path))


def test_a_format_takes_files_of_any_name_and_a_schema_any_partition(tmp_path):
    assert len(dataset(put(tmp_path / "a", "part-00000", "part-00001"), format="text")) == 2
    assert dataset(put(tmp_path / "b", "z=007/a.csv"), schema={"z": str})[0]["z"] == "007"
    with pytest.raises(FormatError, match="Delta"):
        len(dataset(put(tmp_path / "b", "_delta_log/0.json") / "z=007"))


def test_classes_have_the_same_numbers_in_all_splits(tmp_path):
    root = put(
        tmp_path, "images/train/cat/1.jpg", "images/train/cat/2.jpg", "images/train/dog/1.jpg", "images/test/dog/1.jpg"
    )
    (root / "README.md").write_text("![](images/train/cat/1.jpg)")
    for path in root, f"{root}/**/*.jpg":
        assert dataset(path, split="train")["label"].tolist() == [0, 0, 1]
        assert dataset(path, split="test")["label"].tolist() == [1]
    data = dataset(root / "images/train", columns=["label", "image"])
    assert data.columns == ["label", "image"] and data["image"].tolist() == [jpeg(8, 8)] * 3
    assert dataset(put(tmp_path / "other", "all/a/1.jpg", "all/b/1.jpg"))["label"].tolist() == [0, 1]


def test_a_figure_does_not_hide_the_tables_beside_it(tmp_path):
    root = put(tmp_path, "a.csv", "b.csv")
    (root / "plot.png").write_bytes(b"")
    with pytest.raises(FormatError, match="several formats"):
        len(dataset(root))


@pytest.mark.parametrize("link", ["dog", "cat/v1.2"])
def test_a_broken_link_that_may_be_a_folder_of_images(tmp_path, link):
    for name in "xy":
        (tmp_path / "cat" / name).mkdir(parents=True)
        (tmp_path / "cat" / name / "a.png").write_bytes(b"")
    (tmp_path / link).symlink_to("gone")
    with pytest.raises(FormatError, match="broken link"):
        len(aioiter.ImageFolderReader(tmp_path))
