"""What every `Source` does. A new source needs a line in `tests/support/readers.py`."""

import dataclasses
import pickle

import numpy as np
import pytest

import aioiter
from aioiter._core.cancel import CancelToken
from aioiter._items.samples import samples_of
from aioiter._readers.excerpts import excerpt_of
from aioiter._readers.reader import handle_of
from aioiter.abc import Columns, Description, Roles, Source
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
    assert (number_of(copy[-1].data), handle_of(copy).opened.describe().fingerprint()) == (
        numbers[-1],
        source.describe().fingerprint(),
    )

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


def fact(description, name):
    value = getattr(description, name)
    if callable(value):
        value = value(CancelToken()) if name == "find_types" else value()
    return value.tolist() if isinstance(value, np.ndarray) else value or None


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("view", ["select", "with_labels", "map", "concat"])
def test_a_view_of_all_samples_has_the_facts_of_its_reader(tmp_path, kind, view):
    reader = READERS[kind](tmp_path)
    whole = {
        "select": reader.select(slice(None)),
        "with_labels": reader.with_labels(np.arange(len(reader))),
        "map": reader.map(tuple),
        "concat": aioiter.concat([reader]),
    }[view]
    own, parent = (handle_of(each).wait_until_open().describe() for each in (whole, reader))
    for_states = {"fingerprint", "former", "count_without_index"}
    of_a_concat = {"plan", "part_numbers"} if view == "concat" else set()
    of_own_values = {"find_types", "schema"} if view in ("map", "concat", "with_labels") else set()
    for name in set(Description._fields) - for_states - of_a_concat - of_own_values:
        assert fact(own, name) == fact(parent, name), name


def test_a_frozen_source_with_facts_of_its_own():
    @dataclasses.dataclass(frozen=True)
    class Labelled(Source):
        known_count: int = 5

        def read(self, positions, cancel):
            return Columns({"data": positions * 2, "label": positions * 3}, positions.copy(), roles=Roles(("label",)))

        def describe(self):
            return super().describe()._replace(sample_bytes=7)

    view = aioiter.Reader(lambda cancel: Labelled()).select([4, 1])
    assert (view.labels.tolist(), handle_of(view).opened.describe().sample_bytes) == ([12, 3], 7)


def test_a_fact_that_nothing_would_read_is_refused():
    with pytest.raises(TypeError, match=r"Versioned\.fingerprint.*describe"):

        class Versioned(Squares):
            def fingerprint(self):
                return "v1"
