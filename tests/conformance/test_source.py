"""What every `Source` does. A new source needs a line in `tests/support/readers.py`."""

import pickle

import numpy as np
import pytest

import aioiter
from aioiter._items.samples import samples_of
from aioiter._readers.excerpts import excerpt_of
from aioiter._readers.reader import handle_of
from aioiter.abc import Columns, Source
from aioiter.testing import check_source
from tests.support.readers import COUNT, READERS, VIEWS, number_of


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", READERS)
def test_all_of_a_sources_answers_agree(tmp_path, kind, view):
    reader, numbers = VIEWS[view](READERS[kind](tmp_path), np.arange(COUNT))
    source = handle_of(reader).wait_until_open()
    samples, some = list(reader), np.array([3, 0, 3, len(numbers) - 1])
    assert [(number_of(data), label) for data, label, _ in samples] == [(number, number // 4) for number in numbers]
    assert [sample[1:] for sample in samples] == list(zip(reader.labels.tolist(), reader.keys.tolist(), strict=True))
    check_source(source, samples)

    copy = pickle.loads(pickle.dumps(reader))
    assert (number_of(copy[-1].data), handle_of(copy).opened.fingerprint()) == (numbers[-1], source.fingerprint())

    excerpt = excerpt_of(source, some)
    for each in excerpt, *[pickle.loads(pickle.dumps(excerpt))] * 2:
        rows = [(number_of(data), label, key) for piece in each() for data, label, key in samples_of(piece)]
        assert rows == [(numbers[at], *samples[at][1:]) for at in some]


class Squares(Source):
    known_count = 5

    def read(self, positions, cancel):
        return Columns({"square": positions**2}, positions.copy())


class Sorting(Squares):
    def read(self, positions, cancel):
        return super().read(np.sort(positions), cancel)


def test_a_source_of_the_users_own():
    check_source(Squares(), [0, 1, 4, 9, 16])
    assert next(aioiter.Batcher(aioiter.Reader(lambda cancel: Squares()), 3))["square"].tolist() == [0, 1, 4]
    with pytest.raises(AssertionError, match="the samples at"):
        check_source(Sorting(), [0, 1, 4, 9, 16])
