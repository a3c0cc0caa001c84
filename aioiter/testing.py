"""A suite for each seam of `aioiter.abc`. Call one from a test of your own: a broken promise is an `AssertionError`."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.testing import assert_equal

import aioiter
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.columns import KEYS, LABELS
from aioiter._items.samples import as_sample, columns_of, samples_of
from aioiter._order.randomness import SampleSeeds
from aioiter._readers.reader import handle_of
from aioiter._storage.store import reads_for
from aioiter.abc import BatchTransform, Format, Order, Source, Store

__all__ = ["check_format", "check_order", "check_source", "check_store", "check_transform"]


def check_source(source: Source, expected: Sequence[Any]) -> None:
    """Check an opened source.

    Args:
        source: It is left open.
        expected: Its items, of which there must be at least two. Keys are not compared.
    """
    count, cancel = len(expected), NEVER_CANCELLED
    assert_equal((source.count(cancel), source.known_count), (count, count), "count and known_count")
    assert_equal(len(source.read(np.empty(0, np.int64), cancel)), 0, "a read of no positions")
    everything = samples_of(source.read(np.arange(count), cancel))
    assert_equal([each[:2] for each in everything], [as_sample(each)[:2] for each in expected], "the samples")

    def check_some(seed: int) -> None:
        positions = np.random.default_rng(seed).integers(count, size=seed + 1)
        wanted = [everything[position] for position in positions]
        columns = source.read(positions, cancel)
        assert_equal((columns.errors, samples_of(columns)), ({}, wanted), f"the samples at {positions}")
        for column in columns.fields.values():  # A later read shows if these were the source's own arrays.
            if isinstance(column, np.ndarray) and column.flags.writeable:
                column[...] = 0
        labels = [each.label for each in samples_of(source.read_fields(LABELS, positions, cancel))]
        assert_equal(labels, [each.label for each in wanted], "the labels alone")
        keys = list(source.read_fields(KEYS, positions, cancel).keys)
        assert_equal(keys, [each.key for each in wanted], "the keys alone")
        assert_equal(source.sizes(positions).shape, positions.shape, "sizes")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check_some, range(16)))
    again = [each[:2] for each in samples_of(source.read(np.arange(count), cancel))]
    assert_equal(again, [as_sample(each)[:2] for each in expected], "a read must give arrays of its own")
    facts = source.describe()
    stored = facts.storage_order()
    assert_equal(np.arange(count) if stored is None else np.sort(stored), np.arange(count), "storage_order")
    assert_equal((facts.sample_bytes > 0, facts.fingerprint()), (True, facts.fingerprint()), "size and fingerprint")


def check_store(store: Store, folder: str, contents: Mapping[str, bytes]) -> None:
    """Check a store.

    Args:
        store: It is left open.
        folder: A folder in it, such as "mem://data".
        contents: All the files in that folder, by their names within it. One at least must not be empty.
    """
    cancel = NEVER_CANCELLED
    listed = sorted(entry.name for entry in store.list(folder, cancel) if entry.kind == "file")
    assert_equal(listed, sorted(contents), "the files that list gives")
    names = [f"{folder}/{name}" for name in contents]
    files, stored = [store.stat(name, cancel) for name in names], list(contents.values())
    assert_equal([file[:2] for file in files], list(zip(names, map(len, stored), strict=True)), "names and sizes")
    assert_equal([store.stat(name, cancel) for name in names], files, "a second stat")
    assert_equal(list(store.read_whole(names, cancel)), stored, "read_whole")
    assert_equal(len(set(map(store.location, names))), len(names), "the number of different locations")

    def check_ranges(seed: int) -> None:
        rng, ranges, wanted = np.random.default_rng(seed), [], b""
        for number, content in enumerate(stored):
            for start, end in np.sort(rng.integers(len(content) + 1, size=(3, 2)), axis=None).reshape(3, 2).tolist():
                if start < end:
                    ranges.append((number, start, end - start, len(wanted)))
                    wanted += content[start:end]
        if ranges:
            store.read(reads := reads_for(files, ranges, np.zeros(len(wanted), np.uint8)), cancel)
            assert_equal(reads.buffer.tobytes() == wanted, True, f"the ranges {ranges}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check_ranges, range(16)))
    try:
        store.stat(f"{folder}/no-such-file", cancel)
    except FileNotFoundError:
        return
    raise AssertionError("stat must raise FileNotFoundError for a file that is not there")


def check_format(format: Format, path: str, expected: Sequence[Any]) -> None:
    """Check a format.

    Args:
        format: The format.
        path: A local file of it, which is not compressed.
        expected: That file's items, of which there must be at least two.
    """
    with open(path, "rb") as file:
        assert_equal(format.matches(str(path), file.read(512)), True, "matches, for its own file")
    assert_equal(format.matches("page.html", b"<html></html>"), False, "matches, for a web page")
    with aioiter.FileReader(path, format) as reader, pickle.loads(pickle.dumps(reader)) as copy:
        check_source(handle_of(reader).wait_until_open(), expected)
        assert_equal(copy[-1], reader[-1], "a pickled copy")


def check_order(order: Order, reader: aioiter.Reader, batch_size: int = 4) -> None:
    """Check an order.

    Args:
        order: The order.
        reader: Data that suits it, of more than two batches.
        batch_size: A global batch size that suits it. It must be even.
    """

    def batcher(rank: int = 0, world_size: int = 1) -> aioiter.Batcher:
        options: dict[str, Any] = {"shuffle": order, "last_batch": "keep", "rank": rank, "world_size": world_size}
        return aioiter.Batcher(reader, batch_size // world_size, **options)

    def epoch_of(batches: aioiter.Batcher) -> list[list[int]]:
        return [np.asarray(batch.index).tolist() for batch in batches]

    unbroken = batcher()
    steps, first, second = len(unbroken), epoch_of(unbroken), epoch_of(unbroken)
    assert_equal(len(first), steps, "the number of batches")
    if not order.repeats:
        ranks = [epoch_of(batcher(rank, 2)) for rank in range(2)]
        for name, batches in ("on one rank", first), ("in the next epoch", second), ("on two", ranks[0] + ranks[1]):
            assert_equal(np.sort(np.concatenate(batches)), np.arange(len(reader)), f"each sample must come once {name}")

    stopped, resumed = batcher(), batcher()
    next(stopped)
    resumed.load_state_dict(stopped.state_dict())
    rest = epoch_of(resumed) if resumed.step else []
    assert_equal([rest, epoch_of(resumed)], [first[1:], second], "the order may depend on its Epoch alone")


def check_transform(transform: BatchTransform, items: Sequence[Any]) -> None:
    """Check a transform.

    Args:
        transform: It must survive pickling, as worker processes need that.
        items: Two or more that it takes, of which some may be bad.
    """

    def outcomes(each: BatchTransform, rows: Sequence[int]) -> list[Any]:
        positions = np.array(rows)
        columns = columns_of([as_sample(items[row], row) for row in rows])
        result = each.transform_batch(columns, SampleSeeds.of(0, 0 * positions, positions), NEVER_CANCELLED)
        assert_equal(list(result.keys), list(rows), "the keys")
        return ["bad" if row in result.errors else sample for row, sample in enumerate(samples_of(result))]

    rows = range(len(items))
    together = outcomes(transform, rows)
    assert_equal([outcomes(transform, [row])[0] for row in rows], together, "a row must not depend on the others")
    assert_equal(outcomes(pickle.loads(pickle.dumps(transform)), rows[::-1]), together[::-1], "a pickled copy")
