import anyio
import numpy as np
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from aioiter import ArrayReader, Batcher, BufferShuffle, RecordReader, RecordStream, Sample, SyncIter
from tests.support.running import indices, on_both_loops, real_labels, until_error


class Awaited:
    def __init__(self, items):
        self.items = items

    async def __aiter__(self):
        for item in self.items:
            yield item


def noisy(sample, rng):
    return Sample(sample.data + rng.random(), sample.label)


@given(
    st.integers(0, 20),
    st.integers(1, 8),
    st.sampled_from(["pad", "discard", "roll_over", "keep"]),
    st.integers(1, 3),
    st.data(),
)
def test_an_iterable_gives_the_same_batches_as_a_reader(count, size, policy, world, data):
    world = 1 if policy == "keep" else world
    options = {"last_batch": policy, "world_size": world, "rank": data.draw(st.integers(0, world - 1))}
    options["transform"] = data.draw(st.sampled_from([None, noisy]))
    values, labels = np.arange(2 * count, dtype=np.float32).reshape(count, 2), np.arange(count)
    pairs = list(zip(values, labels, strict=True))

    async def epochs(source):
        batcher = Batcher(source, size, **options)
        return [
            [
                (b.data[0].tolist(), b.label[0].tolist(), b.index.tolist(), b.pad, b.carried, repr(b.provide_data))
                async for b in batcher
            ]
            for _ in range(4)
        ]

    expected = trio.run(epochs, ArrayReader(values, labels))
    assert trio.run(epochs, pairs) == trio.run(epochs, Awaited(pairs)) == expected


def test_buffer_shuffle(rec):
    batcher = Batcher([(at, at) for at in range(100)], 10, shuffle=BufferShuffle(20))
    first, second = real_labels(batcher), real_labels(batcher)
    assert sorted(first) == sorted(second) == list(range(100)) != first != second
    assert all(label < place + 20 for place, label in enumerate(first))
    for source in RecordStream(rec), RecordReader(rec):
        assert real_labels(Batcher(source, 7, shuffle=BufferShuffle(20))) == first


def test_what_one_pass_cannot_do_names_the_alternative(rec):
    batcher = Batcher(RecordStream(rec), 30)
    for call in batcher.__len__, batcher.state_dict, lambda: batcher.load_state_dict({}):
        with pytest.raises(TypeError, match="RecordReader"):
            call()
    with pytest.raises(ValueError, match="BufferShuffle"):
        Batcher(RecordStream(rec), 30, shuffle=True)
    assert batcher.provide_label == [("label", (30,))]
    assert real_labels(batcher) == list(range(100))
    with pytest.raises(RuntimeError, match=r"spent.*RecordReader"):
        list(batcher)
    for use in iter, next, SyncIter:
        with pytest.raises(TypeError, match="async for"):
            use(Batcher(Awaited([]), 2))


def test_an_iterable_that_only_seems_to_start_again():
    class Once:
        items = iter(range(4))

        def __iter__(self):
            yield from self.items

    batcher = Batcher(Once(), 2)
    assert indices(batcher) == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match="spent"):
        list(batcher)


@on_both_loops
async def test_a_sources_error_comes_after_its_whole_batches_and_stays():
    def failing():
        yield from range(5)
        raise OSError("gone")

    assert indices(until_error(Batcher(failing(), 2), OSError)[0]) == [[0, 1], [2, 3]]
    for source in failing(), Awaited(failing()):
        batcher = Batcher(source, 2)
        assert indices([await anext(batcher), await anext(batcher)]) == [[0, 1], [2, 3]]
        for _ in range(2):
            with pytest.raises(OSError, match="gone"):
                await anext(batcher)


@on_both_loops
async def test_a_channel_survives_timeouts_and_batches_come_as_soon_as_they_are_whole():
    send, receive = anyio.create_memory_object_stream(10)
    with send, receive:
        batcher = Batcher(receive, 2)
        for first in 0, 2:
            send.send_nowait((first, 0))
            with anyio.move_on_after(0.01) as scope:
                await anext(batcher)
            send.send_nowait((first + 1, 0))
            assert scope.cancelled_caught and (await anext(batcher)).data[0].tolist() == [first, first + 1]
