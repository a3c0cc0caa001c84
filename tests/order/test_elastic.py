"""A block shuffle that resumes on other ranks, several times over."""

import json
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher, BlockShuffle, MixShuffle
from aioiter._batching.state import unfolded
from tests.support.running import indices

LAYOUTS = st.lists(st.tuples(st.integers(2, 5), st.integers(1, 4), st.integers(0, 6)), min_size=1, max_size=4)


def run(reader, shuffle, layouts, policy, epochs=1):
    """The positions that come in so many epochs, under each layout for its steps and then under the last."""
    seen, state = [], None
    for number, (size, world, steps) in enumerate(layouts, 1):
        options = {"shuffle": shuffle, "last_batch": policy, "world_size": world}
        ranks = [Batcher(reader, size, rank=rank, **options) for rank in range(world)]
        for batcher in ranks:
            batcher.load_state_dict(state) if state else None
        while ranks[0].epoch < epochs and (steps or number == len(layouts)):
            batches = [next(iter(batcher), None) for batcher in ranks]
            seen += [at for batch in batches if batch is not None for at in batch.trimmed().index.tolist()]
            steps -= 1
        state = json.loads(json.dumps(ranks[0].state_dict()))
        assert state == json.loads(json.dumps(ranks[-1].state_dict()))
    return seen, state


def view_of(count, kind):
    reader = aioiter.ArrayReader(np.arange(4 * count).reshape(-1, 2))
    views = {
        "plain": reader.select(slice(count)),
        "filtered": reader.filter(lambda sample: sample.key % 2),
        "packed": reader.pack(4),
    }
    return views[kind]


@given(
    st.integers(20, 90),
    LAYOUTS,
    st.sampled_from(["keep", "pad", "roll_over"]),
    st.sampled_from(["plain", "filtered", "packed"]),
    st.integers(30, 900),
)
def test_each_remaining_sample_comes_once(count, layouts, policy, kind, window):
    seen, state = run(view_of(count, kind), BlockShuffle(64, window), layouts, policy, epochs=2)
    counts = Counter(seen)
    assert len(seen) == 2 * count + state["slot"] and set(counts) == set(range(count)) and max(counts.values()) == 2
    assert set(unfolded(state).get("left_over", [])) <= {at for at in counts if counts[at] == 1}


@settings(max_examples=settings.default.max_examples // 2)
@given(LAYOUTS, st.integers(30, 900))
def test_a_mix_keeps_each_parts_share_and_repeats_only_after_a_whole_lap(layouts, window):
    both = aioiter.concat([view_of(90, "packed"), view_of(10, "packed")])
    counts = Counter(run(both, MixShuffle([3, 1], 120, within=BlockShuffle(64, window)), layouts, "pad")[0])
    assert [counts[at] for at in range(100)] == [1] * 90 + [3] * 10


def test_after_a_change_the_same_ranks_go_on_exactly_and_reads_stay_large(tmp_path):
    aioiter.write([(bytes(1000), at) for at in range(4000)], tmp_path / "a.rec")
    reader, shuffle = aioiter.RecordReader(tmp_path / "a.rec"), BlockShuffle(50_000, 1_000_000)
    before, after, again = (Batcher(reader, 10, shuffle=shuffle, world_size=world) for world in (2, 3, 3))
    before.skip(30)
    after.load_state_dict(before.state_dict())
    after.skip(5)
    again.load_state_dict(after.state_dict())
    rest = indices(after)
    assert rest == indices(again) and len(json.dumps(after.state_dict())) < 1000
    assert len({at // 50 for batch in rest for at in batch}) < 55  # Scattered over the file, they would touch all 80.


@given(st.lists(st.integers(1, 90), min_size=2, max_size=4))
def test_a_mix_by_the_parts_lengths_has_each_sample_once(lengths):
    both = aioiter.concat([aioiter.ArrayReader(np.arange(length)) for length in lengths])
    seen = run(both, MixShuffle(lengths, within=BlockShuffle()), [(5, 1, 0)], "keep")[0]
    assert sorted(seen) == list(range(sum(lengths)))
