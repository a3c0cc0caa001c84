"""Every order on every reader and view, against a slow and obvious model of what a batcher does with an order."""

import asyncio
import json

import numpy as np
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher
from aioiter.testing import check_order
from tests.support.readers import COUNT, READERS, VIEWS, AwaitedItems, number_of

# Each takes the view's length, and gives the order and the lengths of its epochs.
ORDERS = {
    "none": lambda count: (False, [count] * 3),
    "exact": lambda count: (True, [count] * 3),
    "blocks": lambda count: (aioiter.BlockShuffle(1, 400_000), [count] * 3),
    "weighted": lambda count: (aioiter.WeightedShuffle(np.arange(count) % 3, 19), [19] * 3),
    "balanced": lambda count: (aioiter.WeightedShuffle("balanced"), [count] * 3),
    "groups": lambda count: (aioiter.GroupShuffle(2, samples=27), [27] * 3),
    "mix": lambda count: (aioiter.MixShuffle([1, 2], 31), [31] * 3),
    "mix blocks": lambda count: (aioiter.MixShuffle([1, 2], 31, within=aioiter.BlockShuffle(1, 400_000)), [31] * 3),
    "lengths": lambda count: (aioiter.LengthShuffle(np.arange(count) * 7 % 5), [count] * 3),
    "function": lambda count: (lambda count, seed, epoch: [at * 5 % count for at in range(3 + 9 * epoch)], [3, 12, 21]),
}


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    made = {kind: make(tmp_path_factory.mktemp("data")) for kind, make in READERS.items()}
    return made | {"async": aioiter.SequenceReader(AwaitedItems(), concurrency=3)}


async def epoch_of(batcher):
    return [batch async for batch in batcher]


LOOPS = {
    "plain": lambda batcher: list(iter(batcher)),
    "asyncio": lambda batcher: asyncio.run(epoch_of(batcher)),
    "trio": lambda batcher: trio.run(epoch_of, batcher),
}


def model(lengths, size, policy):
    """For each epoch and global batch: its rows, its filler, and its rows from earlier epochs."""
    carried = 0
    for length in lengths:
        whole, left = divmod(carried + length, size)
        batches = [(size, 0, carried * (not at)) for at in range(whole)]
        batches += {"pad": [(size, size - left, 0)], "keep": [(left, 0, 0)]}.get(policy, []) if left else []
        carried = left * (policy == "roll_over")
        yield batches


def joined(ranks):
    """The global batches, from each rank's."""
    return [
        (
            [at for batch in step for at in batch.index.tolist()],
            sum(each.pad for each in step),
            sum(each.carried for each in step),
        )
        for step in zip(*ranks, strict=True)
    ]


@settings(max_examples=settings.default.max_examples // 2)
@pytest.mark.parametrize("order", ORDERS)
@given(
    kind=st.sampled_from([*READERS, "async"]),
    view=st.sampled_from(list(VIEWS)),
    loop=st.sampled_from(list(LOOPS)),
    policy=st.sampled_from(["pad", "discard", "roll_over", "keep"]),
    size=st.sampled_from([4, 8]),
    seed=st.integers(0, 99),
)
def test_lengths_policies_ranks_and_resuming(readers, order, kind, view, loop, policy, size, seed):
    reader, numbers = VIEWS["concat" if "mix" in order else view](readers[kind], np.arange(COUNT))
    run = LOOPS["trio" if (kind, loop) == ("async", "plain") else loop]
    shuffle, lengths = ORDERS[order](len(numbers))
    if kind == "async":
        trio.run(reader.read_labels)

    def ranks(world):
        options = {"shuffle": shuffle, "seed": seed, "last_batch": policy, "world_size": world}
        return [Batcher(reader, size // world, rank=rank, **options) for rank in range(world)]

    (single,), double, stream = ranks(1), ranks(1 if policy == "keep" else 2), []
    for expected in model(lengths, size, policy):
        assert {len(batcher) for batcher in (single, *double)} == {len(expected)}
        batches = run(single)
        assert [(len(batch.index), batch.pad, batch.carried) for batch in batches] == expected
        assert all(list(map(number_of, batch.data[0])) == numbers[batch.index].tolist() for batch in batches)
        shared = joined(map(run, double))
        assert [step[1:] for step in shared] == [step[1:] for step in expected]
        assert "blocks" in order or shared == joined([batches])
        stream += [at for rows, pad, _ in shared for at in rows[: len(rows) - pad]]
    if order in ("none", "exact", "blocks", "lengths") and policy != "discard":
        assert sorted(stream[: 2 * len(numbers)]) == sorted([*range(len(numbers))] * 2)

    async def one_step(batcher):
        await anext(aiter(batcher), None)

    trio.run(one_step, single)
    saved, resumed = json.dumps(single.state_dict()), ranks(1 if policy == "keep" or "blocks" in order else 2)
    for batcher in resumed:
        batcher.load_state_dict(json.loads(saved))
    assert len(saved) < 1000
    assert [joined(map(run, resumed)) for _ in range(2)] == [joined([run(single)]) for _ in range(2)]


@pytest.mark.parametrize("order", ORDERS)
def test_it_passes_the_suite(readers, order):
    reader, _ = VIEWS["concat"](readers["arrays"], np.arange(COUNT))
    check_order(Batcher(reader, 4, shuffle=ORDERS[order](COUNT)[0])._settings.order, reader)


def test_the_suite_notices_an_order_that_is_not_pure(readers):
    class Impure(aioiter.abc.Order):
        rng = np.random.default_rng(0)

        def arrange(self, epoch):
            return aioiter.abc.EpochOrder(epoch.count, self.rng.permutation(epoch.count).take)

    with pytest.raises(AssertionError):
        check_order(Impure(), readers["arrays"])
