"""Calls such as `reader[i]` that come in order are read ahead."""

import pytest

import aioiter
from aioiter import FileReader


def test_calls_in_order_on_slow_storage_are_read_ahead(bucket):
    aioiter.write([(bytes(1000), number) for number in range(2000)], bucket.folder / "a.rec")
    reader = FileReader("s3://data/a.rec")
    positions = [*range(1500), 3, 3, *range(1990, 2000), *range(-8, 8)]
    assert [reader[at].label for at in positions] == [at % 2000 for at in positions]
    assert reader.statistics().requests < 60
    with pytest.raises(IndexError):
        [reader[at] for at in range(1990, 2001)]


def test_short_runs_of_calls_in_order_fetch_at_most_twice_what_they_use(bucket):
    aioiter.write([(bytes(1000), number) for number in range(4000)], bucket.folder / "a.rec")
    reader = FileReader("s3://data/a.rec")
    len(reader)
    before = reader.statistics().bytes_read
    positions = [first + at for first in range(0, 4000, 1000) for at in range(256)]
    assert [reader[at].label for at in positions] == positions
    assert reader.statistics().bytes_read - before < 2 * 1032 * len(positions)


def test_a_sequence_is_never_read_ahead_of_calls():
    class Items:
        def __len__(self):
            return 1000

        def __getitem__(self, position):
            asked.append(position)
            return position

    asked, reader = [], aioiter.SequenceReader(Items(), concurrency=4)
    assert [reader[at].data for at in range(50)] == asked
