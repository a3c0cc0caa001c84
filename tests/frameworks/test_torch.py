import itertools
import pickle
import threading

import numpy as np
import pytest

import aioiter
from tests.support.files import face_records, write_keyed
from tests.support.manual import code_blocks, write_manual_files
from tests.support.pictures import jpeg
from tests.support.running import (
    CHECKED_RANK,
    ROOT,
    eventually,
    indices,
    linux_only,
    need,
    on_both_loops,
    output_of,
    python,
    script,
    torchrun,
)

need("torch", "torch")

import torch

from aioiter.torch import Loader

START_METHODS = [pytest.param("fork", marks=linux_only), "spawn"]


@pytest.mark.parametrize("method", START_METHODS)
def test_a_reader_is_a_map_style_dataset(rec, method):
    code = """
        import sys, torch, aioiter
        for reader in aioiter.RecordReader(sys.argv[1]), aioiter.RecordReader(sys.argv[1], header=False, index=False):
            reader[0]
            loader = torch.utils.data.DataLoader(reader, 8, True, num_workers=2, multiprocessing_context=sys.argv[2])
            pairs = [pair for batch in loader for pair in zip(batch.key.tolist(), batch.data)]
            print(sorted(pairs) == [(sample.key, sample.data) for sample in reader])
    """
    assert script(code, rec, method).stdout == "True\nTrue\n"


def test_tensors_share_the_batches_memory():
    made = []

    class Watched(aioiter.Batcher):
        def __next__(self):
            made.append((batch := super().__next__()).data[0])
            return batch

    batch = next(iter(Loader(Watched(aioiter.ArrayReader(np.arange(6), [b"x"] * 6), 3))))
    assert batch["data"].data_ptr() == made[0].ctypes.data and batch.label == [[b"x"] * 3]


def test_each_iter_starts_afresh_except_after_loading_a_state():
    def make():
        return Loader(aioiter.ArrayReader(np.arange(12)), 3, shuffle=True, seed=0)

    reference = make()
    epochs = [indices(reference) for _ in range(3)]
    loader, resumed = make(), make()
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert (indices(loader), indices(resumed), indices(resumed)) == (epochs[1], epochs[0][1:], epochs[1])
    next(iter(loader))
    loader.set_epoch(2)
    assert indices(loader) == epochs[2]


@linux_only
def test_a_ddp_job_that_is_killed_resumes_exactly(tmp_path):
    rng = np.random.default_rng(0)
    aioiter.write_idx(tmp_path / "images", rng.integers(256, size=(5001, 4, 4), dtype=np.uint8))
    aioiter.write_idx(tmp_path / "labels", rng.integers(10, size=5001, dtype=np.uint8))

    def job(checkpoint, *runner):
        return torchrun(*runner, ROOT / "examples/train_ddp.py", "images", "labels", checkpoint, "12", cwd=tmp_path)

    with job("killed.pt"):
        eventually((tmp_path / "killed.pt").exists, 120)
    resumed, finished = output_of(job("killed.pt")).splitlines()
    (undisturbed,) = output_of(job("whole.pt", CHECKED_RANK)).splitlines()
    assert 0 < int(resumed.split()[-1]) < 900
    assert finished == undisturbed and finished.startswith(f"finished at step {12 * 5001 // 64},")


@pytest.mark.parametrize("method", START_METHODS)
def test_the_face_dataset_example(tmp_path, method):
    write_keyed(
        tmp_path / "train.rec",
        [(key, label, data and jpeg(12, 12, key)) for key, label, data in face_records([9, 8, 13])],
    )
    assert (
        python(ROOT / "examples/face_dataset.py", tmp_path, method).stdout
        == "30 images of shape (3, 12, 12), of 3 identities\n"
    )


def numbers(count=12, size=3, **options):
    return Loader(aioiter.ArrayReader(np.arange(count, dtype=np.float32), np.arange(count)), size, **options)


def test_two_live_loops_are_an_error_but_one_that_has_ended_stays_ended():
    loader = numbers()
    with pytest.raises(RuntimeError, match="make a Loader for each"):
        list(zip(loader, loader, strict=True))
    with pytest.raises(RuntimeError, match="a newer loop"):
        for _ in loader:
            assert len(list(loader)) == 4
    assert len(list(ended := iter(loader))) == 4
    assert (len(list(loader)), list(ended)) == (4, [])


@on_both_loops
async def test_async_loops_have_the_same_manners():
    loader = numbers()
    older = aiter(loader)
    assert [batch["label"].tolist() async for batch in loader][1] == [3, 4, 5]
    with pytest.raises(RuntimeError, match="a newer loop"):
        await anext(older)


def test_it_has_a_dataloaders_attributes_and_pickles():
    loader = pickle.loads(pickle.dumps(numbers(shuffle=True)))
    loader.sampler.set_epoch(3)
    assert (len(loader.dataset), loader.batch_size, loader.epoch, len(indices(loader))) == (12, 3, 3, 4)


def test_a_batch_is_a_data_batch_that_can_be_moved():
    *_, batch = numbers(11)
    moved = batch.to("meta").trimmed()
    assert isinstance(moved, aioiter.DataBatch) and moved.index.tolist() == [9, 10]
    assert [(each.device.type, len(each)) for each in moved] == [("meta", 2)] * 2 and batch["data"].is_cpu


def test_batches_go_to_the_device_off_the_training_thread(monkeypatch):
    threads, move = set(), torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor, "to", lambda *given, **_: threads.add(threading.current_thread().name) or move(*given)
    )
    assert [batch["data"].device.type for batch in numbers(device="meta", pin_memory=True)] == ["meta"] * 4
    assert threads == {"aioiter"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_batches_reach_a_busy_gpu_intact():
    reader = aioiter.ArrayReader(np.arange(512, dtype=np.float32)[:, None].repeat(1 << 16, 1))
    work, sums = torch.ones(4096, 4096, device="cuda"), []
    for images, _ in Loader(reader, 8, device="cuda", prefetch_bytes=8 << 20):
        work @ work  # The batch is dropped before the GPU gets to the next line.
        sums.append(images.mean(1))
    assert torch.cat(sums).tolist() == list(range(512))
    assert next(iter(Loader(reader, 8, pin_memory=True)))["data"].is_pinned()


@linux_only
def test_the_manuals_evaluation_counts_each_sample_once_on_two_ranks(tmp_path):
    write_manual_files(tmp_path)
    code = next(code for code in code_blocks(ROOT / "docs/training.md") if "Loader" in code)
    start = "import torch.distributed; torch.distributed.init_process_group('gloo')\n"
    (tmp_path / "evaluate.py").write_text(f"{start}{code}\ntorch.distributed.destroy_process_group()")
    assert output_of(torchrun("evaluate.py", cwd=tmp_path)).count("of 1000 images") == 2


@pytest.mark.parametrize(
    "work",
    [
        "while True: torch.ones(64, 64) @ torch.ones(64, 64)",
        "torch.linalg.eigvals(torch.rand(900, 900))",
        "time.sleep(600)",
    ],
)
def test_the_exit_neither_aborts_nor_waits_for_an_item(work):
    code = f"""
        import threading, time, torch
        from aioiter.torch import Loader
        started = threading.Event()
        class Slow:
            def __len__(self): return 4
            def __getitem__(self, position):
                if position > 1:
                    started.set()
                    {work}
                return torch.ones(2)
        next(batches := iter(Loader(Slow(), 2)))
        started.wait()
    """
    assert script(code).stderr == ""


class Movable:
    def __init__(self, items):
        self.values = torch.tensor(items)

    def to(self, device):
        self.values = self.values.to(device)
        return self


def test_a_batchs_own_to_is_used():
    assert next(iter(Loader([1, 2], 2, collate_fn=lambda items: [Movable(items)], device="meta")))[0].values.is_meta


def test_a_timeout_is_an_error():
    gate = threading.Event()
    batches = iter(numbers(transform=lambda sample: gate.wait(30) and sample, timeout=0.05))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    gate.set()


def test_seeds(monkeypatch):
    def order(manual_seed, **options):
        torch.manual_seed(manual_seed)
        return [indices(numbers(40, shuffle=True, **options)) for _ in range(2)]

    assert order(1) == order(1) != order(2) and order(1)[0] != order(1)[1]
    assert order(1, seed=0)[0] == indices(aioiter.Batcher(range(40), 3, shuffle=True))
    looked = numbers(40, shuffle=True)
    next(iter(looked))  # Each rank draws another seed here.
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert order(1)[0] == order(2)[0] == order(3, seed=0)[0] == indices(looked)


class Draws:
    def __len__(self):
        return 4

    def __getitem__(self, position):
        return torch.utils.data.get_worker_info().seed, torch.rand(()).item()


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("world_size", [1, 2])
def test_the_workers_seeds_follow_manual_seed_and_the_epoch(world_size):
    def draws(seed):
        torch.manual_seed(seed)
        with Loader(Draws(), 4, num_workers=1, collate_fn=list, world_size=world_size) as loader:
            return [each for _ in range(2) for batch in loader for each in batch[0]]

    assert draws(1) == draws(1) and len({*draws(1), *draws(2)}) == 8


def test_another_loader_may_borrow_its_collate_fn_but_not_its_place():
    train = Loader([1, 2, 3], 2, collate_fn=sum)
    for kind in Loader, torch.utils.data.DataLoader:
        assert list(kind([10, 20, 30], 3, collate_fn=train.collate_fn)) == [60]
    with pytest.raises(TypeError, match="only that loader"):
        Loader([10], batch_sampler=train.batch_sampler)
    train.collate_fn = max
    assert list(train) == [2, 3]


def test_a_data_set_may_grow_and_a_batch_sampler_reuse_its_list():
    class Refilled:
        def __iter__(self):
            batch = []
            for first in range(0, len(items), 2):
                batch[:] = first, first + 1
                yield batch

    items = [1, 2]
    loaders = Loader(items, 2, collate_fn=sum), Loader(items, batch_sampler=Refilled(), collate_fn=sum)
    assert list(map(list, loaders)) == [[3]] * 2
    items += [3, 4]
    assert len(loaders[0]) == 2 and list(map(list, loaders)) == [[3, 7]] * 2


def test_ranks_that_share_a_random_sampler_agree_on_it():
    seen = []
    for rank in 0, 1:
        torch.manual_seed(rank)
        seen += itertools.chain(
            *indices(numbers(sampler=torch.utils.data.RandomSampler(range(12)), rank=rank, world_size=2))
        )
    assert sorted(seen) == list(range(12)) != seen


def test_rows_that_are_mapped_to_pairs_unpack_as_pairs(tmp_path):
    aioiter.write([{"x": 1.0, "y": 2}], tmp_path / "a.jsonl")
    x, y = next(iter(Loader(aioiter.dataset(tmp_path / "a.jsonl").map(lambda row: (row["x"], row["y"])))))
    assert (x.item(), y.item()) == (1, 2)
