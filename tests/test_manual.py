"""The public names, and the manual's code."""

import importlib
import inspect
import os
import re

import pytest

from tests.support.manual import code_blocks, write_manual_files
from tests.support.running import ROOT, need, python, script, with_only_loopback

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {
    "aioiter": "AioiterError ArrayReader AsyncRecordWriter Batcher BlockShuffle BufferShuffle DataBatch DataDesc "
    "ArrowReader FileReader JsonlReader JsonlStream ParquetReader ReaderStatistics TokenReader awrite write "
    "DataIter FormatError GroupShuffle IdxReader IdxStream ImageFolderReader ImageListReader LengthShuffle MixShuffle "
    "PadToLongest ReadOptions ReadPlan Reader RecordReader RecordStream RecordWriter Sample SequenceReader Statistics "
    "TFRecordReader TFRecordStream TFRecordWriter TarReader TarStream TarWriter "
    "StorageError SyncIter WeightedShuffle batched concat dataset write_idx ServiceStatistics",
    "aioiter.image": "DecodeImage",
    "aioiter.torch": "Loader plug_into",
    "aioiter.ray": "read",
    "aioiter.mx": "Context MXNetError base context cpu cpu_pinned current_context gpu io load_pairs nd ndarray "
    "recordio rnn",
    "aioiter.mx.io": "CSVIter DataBatch DataDesc DataIter ImageDetRecordIter ImageRecordIter ImageRecordUInt8Iter "
    "MNISTIter NDArrayIter PrefetchingIter ResizeIter",
    "aioiter.mx.image": "CreateAugmenter CreateDetAugmenter CreateMultiRandCropAugmenter ImageDetIter ImageIter "
    "center_crop color_normalize copyMakeBorder fixed_crop imdecode imread imresize imrotate random_crop random_rotate "
    "random_size_crop resize_short scale_down Augmenter BrightnessJitterAug CastAug CenterCropAug ColorJitterAug "
    "ColorNormalizeAug ContrastJitterAug ForceResizeAug HorizontalFlipAug HueJitterAug LightingAug RandomCropAug "
    "RandomGrayAug RandomOrderAug RandomSizedCropAug ResizeAug SaturationJitterAug SequentialAug DetAugmenter "
    "DetBorrowAug DetHorizontalFlipAug DetRandomCropAug DetRandomPadAug DetRandomSelectAug",
    "aioiter.mx.recordio": "IRHeader MXIndexedRecordIO MXRecordIO pack pack_img unpack unpack_img",
    "aioiter.mx.rnn": "BucketSentenceIter encode_sentences",
    "aioiter.mx.nd": "NDArray array concat empty expand_dims flip full ones random stack sum transpose waitall zeros",
}
EXTRAS = {"torch": "torch", "ray": "ray", "jax": "frameworks", "lightning": "frameworks"}


def imported(name):
    if (extra := name.rpartition(".")[2]) in EXTRAS:
        need(extra, extra)
    return importlib.import_module(name)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_pinned_and_have_docstrings(name):
    module = imported(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [each for each in module.__all__ if not getattr(module, each).__doc__] == []


@pytest.mark.parametrize("name", [name for name in PUBLIC if ".mx" not in name])
def test_every_argument_is_explained_and_every_name_is_in_the_reference(name):
    def unexplained(title, function):
        text = inspect.getdoc(function) or ""
        arguments = [each for each in inspect.signature(function).parameters if each not in ("self", "cls")]
        return [(title, each) for each in arguments if not re.search(rf"^ *\**{each}:|`{each}\b", text, re.MULTILINE)]

    module, reference, missing = imported(name), (ROOT / "docs/api.md").read_text("utf-8").split(), []
    for each in module.__all__:
        assert f"{name}.{each}" in reference
        public = getattr(module, each)
        if each not in ("AioiterError", "StorageError"):  # Users do not construct these.
            missing += unexplained(each, public)
        for method, function in vars(public).items() if not each.endswith("Shuffle") else ():
            if inspect.isfunction(function) and method[0] != "_" and method != "transform_batch":
                missing += unexplained(f"{each}.{method}", function)
    assert missing == []


def test_importing_brings_in_no_extra():
    extras = "{'cv2', 'simplejpeg', 'torch', 'tqdm', 'aioiter.image', 'aioiter.mx'}"
    assert script(f"import sys, aioiter; print({extras} & set(sys.modules))").stdout == "set()\n"
    assert script("import sys, aioiter.mx; print('cv2' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=f"{page.stem}-{at}") for page in PAGES for at, code in enumerate(code_blocks(page))],
)
def test_each_code_block_runs(code, tmp_path):
    frameworks = [name for name in EXTRAS if re.search(rf"\b{name}\b", code)]
    for name in frameworks:
        need(name, EXTRAS[name])
    if "fastapi" in code:
        need("fastapi", "test")
    if "Image" in code:
        need("cv2", "image")
    if "Parquet" in code or "dataset(" in code:
        need("pyarrow", "parquet")
    write_manual_files(tmp_path)
    if frameworks in ([], ["torch"]):
        assert python("-W", "error", "-c", code, cwd=tmp_path).stderr == ""
        return
    if "ray" in frameworks:
        code = f"import ray; ray.init(include_dashboard=False, _node_ip_address='127.0.0.1')\n{code}"
    done = with_only_loopback("-c", code, cwd=tmp_path, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}, timeout=240)
    assert not done.returncode, done.stderr


def test_the_readmes_sample_can_be_pasted_into_python_in_an_empty_folder(tmp_path):
    done = python("-qi", input=code_blocks(ROOT / "README.md")[0], cwd=tmp_path)
    assert done.stdout.count("(100, 28, 28) (100,)") == 4 and "Error" not in done.stderr


def test_the_basics_reach_the_right_accuracy(tmp_path):
    need("cv2", "image")
    write_manual_files(tmp_path)
    assert python("-c", code_blocks(ROOT / "docs/basics.md")[0], cwd=tmp_path).stdout == "accuracy: 100%\n"


def test_links_lead_somewhere():
    for page in PAGES:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
        assert [target for target in targets if not (page.parent / target).exists()] == [], page


def test_each_extension_in_the_manual_is_short_and_uses_only_public_names():
    blocks = code_blocks(ROOT / "docs/extending.md")
    assert [len(code.splitlines()) < 40 and not re.search(r"\._[a-z]", code) for code in blocks] == [True] * 3


def test_wrappers_use_nothing_private_of_a_batcher():
    import aioiter

    private = {name for name in dir(aioiter.Batcher([], 1)) if re.match("_[a-z]", name)}
    package = ROOT / "aioiter"
    for path in package / "ray.py", *package.glob("torch/*.py"), *package.glob("_cli/*.py"):
        assert not private & set(re.findall(r"(?<!self)\.(_\w+)", path.read_text("utf-8"))), path
