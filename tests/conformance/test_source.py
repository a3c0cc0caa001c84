"""What every `Source` does. A new source needs a line in `tests/support/readers.py`."""

import pickle

import numpy as np
import pytest

from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import NEVER_CANCELLED as GO
from aioiter._readers.reader import handle_of
from tests.support.readers import COUNT, READERS, VIEWS, number_of


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", READERS)
def test_all_of_a_sources_answers_agree(tmp_path, kind, view):
    reader, numbers = VIEWS[view](READERS[kind](tmp_path), np.arange(COUNT))
    source, everything = handle_of(reader).wait_until_open(), np.arange(len(numbers))
    assert source.count(GO) == source.known_count == len(reader) == len(numbers)
    samples = source.read(everything, GO).samples()
    assert [number_of(sample.data) for sample in samples] == numbers.tolist()
    assert [sample.key for sample in samples] == reader.keys.tolist()
    assert [sample.label for sample in samples] == reader.labels.tolist()
    some = np.array([3, 0, 3, len(numbers) - 1])
    assert [number_of(sample.data) for sample in source.read(some, GO).samples()] == numbers[some].tolist()
    assert source.labels(some, GO)["label"].tolist() == reader.labels[some].tolist()
    assert (len(source.read(NO_POSITIONS, GO)), source.sizes(some).shape, source.sample_bytes > 0) == (0, (4,), True)
    assert source.storage_order() is None or sorted(source.storage_order()) == everything.tolist()
    copy = pickle.loads(pickle.dumps(reader))
    assert (number_of(copy[-1].data), handle_of(copy).opened.fingerprint()) == (numbers[-1], source.fingerprint())

    excerpt = source.excerpt(some)
    for each in excerpt, *[pickle.loads(pickle.dumps(excerpt))] * 2:
        rows = [(number_of(data), label, key) for piece in each() for data, label, key in piece.samples()]
        assert rows == [(numbers[at], *samples[at][1:]) for at in some]
