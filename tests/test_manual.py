"""The public names, and the manual's code."""

import importlib
import re
import shutil

import numpy as np
import pytest

import aioiter
from tests.support.files import GOLDEN, face_records, write_keyed
from tests.support.pictures import jpeg
from tests.support.running import ROOT, python, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {
    "aioiter": "AioiterError ArrayReader AsyncRecordWriter Batcher BlockShuffle BufferShuffle DataBatch DataDesc "
    "DataIter FormatError GroupShuffle IdxReader IdxStream ImageFolderReader ImageListReader LengthShuffle MixShuffle "
    "PadToLongest ReadOptions ReadPlan Reader RecordReader RecordStream RecordWriter Sample SequenceReader Statistics "
    "TFRecordReader TFRecordStream TFRecordWriter TarReader TarStream TarWriter "
    "StorageError SyncIter WeightedShuffle concat write_idx",
    "aioiter.image": "DecodeImage",
    "aioiter.torch": "Loader",
    "aioiter.mx.io": "DataBatch DataDesc DataIter ImageRecordIter ImageRecordUInt8Iter MNISTIter NDArrayIter "
    "PrefetchingIter ResizeIter",
    "aioiter.mx.image": "CreateAugmenter ImageDetIter ImageIter center_crop color_normalize fixed_crop imdecode imread "
    "imresize random_crop random_size_crop resize_short",
    "aioiter.mx.recordio": "IRHeader MXIndexedRecordIO MXRecordIO pack pack_img unpack unpack_img",
    "aioiter.mx.rnn": "BucketSentenceIter",
    "aioiter.mx.nd": "NDArray array",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_pinned_and_documented(name):
    if name == "aioiter.torch":
        pytest.importorskip("torch")
    module, manual = importlib.import_module(name), "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in module.__all__)
    assert [each for each in module.__all__ if not re.search(rf"`[\w.]*\b{each}\b", manual)] == []


def test_importing_brings_in_no_extra():
    extras = "{'cv2', 'simplejpeg', 'torch', 'tqdm', 'aioiter.image', 'aioiter.mx'}"
    assert script(f"import sys, aioiter; print({extras} & set(sys.modules))").stdout == "set()\n"
    assert script("import sys, aioiter.mx; print('cv2' in sys.modules)").stdout == "False\n"


def code_blocks():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)):
            yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("code", list(code_blocks()))
def test_each_code_block_runs(code, tmp_path, monkeypatch):
    if "torch" in code:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    aioiter.write_idx("train-images-idx3-ubyte.gz", np.zeros((300, 28, 28), np.uint8))
    aioiter.write_idx("train-labels-idx1-ubyte.gz", np.zeros(300, np.uint8))
    for source, name in ("images", "train"), ("boxes", "boxes"):
        for suffix in ".rec", ".idx":
            shutil.copy(GOLDEN / f"{source}{suffix}", f"{name}{suffix}")
    write_keyed(
        tmp_path / "faces.rec", [(key, label, data and jpeg(12, 12)) for key, label, data in face_records([2, 3])]
    )
    assert python("-W", "error", "-c", code).stderr == ""


def test_links_lead_somewhere():
    for page in PAGES:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
        assert [target for target in targets if not (page.parent / target).exists()] == [], page
