"""`map(batched=, keep=, workers=)`."""

import json

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, FormatError, SequenceReader
from tests.support.files import content


@pytest.fixture
def rows(tmp_path):
    lines = [
        {"id": number, "text": "a" * (number % 7)} | ({"note": "n"} if number < 3 else {}) for number in range(2000)
    ]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return aioiter.dataset(tmp_path / "a.jsonl")


def sizes(batch):
    return {"size": np.array([len(text) for text in batch["text"]]), "input_ids": [[1]] * len(batch["note"])}


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_a_pass_gives_hundreds_of_rows_at_a_time(tmp_path, rows, is_in_memory):
    source, counts = SequenceReader(list(rows)) if is_in_memory else rows, []
    view = source.map(
        lambda batch: counts.append(len(batch["id"])) or {"input_ids": [[each] for each in batch["id"]]}, batched=True
    )
    for run in lambda: view.compute(len), lambda: aioiter.write(view, tmp_path / "a.bin"), lambda: len(view.pack(8)):
        counts.clear()
        run()
        assert sorted(counts) == [464, 512, 512, 512]
    assert aioiter.TokenReader(tmp_path / "a.bin").column("input_ids").ravel().tolist() == list(range(2000))


def test_large_rows_come_fewer_at_a_time():
    counts = []
    view = SequenceReader([bytes(2 << 20)] * 40).map(
        lambda batch: counts.append(len(batch["data"])) or batch, batched=True
    )
    assert len(view.compute(len)) == sum(counts) == 40 and max(counts) <= 8


@pytest.mark.parametrize("processes", [False, True])
def test_the_result_replaces_the_row_but_for_what_is_kept(rows, processes):
    view = rows.map(sizes, batched=True, keep=["id", "note"])
    assert view[2] == {"size": 2, "input_ids": [1], "id": 2, "note": "n"}
    assert view[1999] == {"size": 1999 % 7, "input_ids": [1], "id": 1999}
    batch = next(Batcher(rows.map(sizes, batched=True, keep="id"), 100, shuffle=True, processes=processes, workers=1))
    assert (batch["size"] == batch["id"] % 7).all() and (batch["id"] == batch.index).all()
    assert rows.map(lambda row: {"id": -row.pop("id")}, keep=["id", "text"])[2] == {"id": -2, "text": "aa"}


def test_a_samples_fields_have_the_names_that_they_have_in_a_batch(rec):
    view = aioiter.RecordReader(rec).map(
        lambda batch: {"size": list(map(len, batch["data"]))}, batched=True, keep="label"
    )
    assert view[7].data == {"size": len(content(7)), "label": 7}


def test_an_error_names_its_row(rows):
    def picky(kind, batch):
        if {700, 702} & set(batch["id"]):
            raise kind("no good")
        return batch

    with pytest.raises(KeyError, match="key 700"):
        rows.map(lambda batch: picky(KeyError, batch), batched=True).compute(len)
    view = rows.map(lambda batch: picky(FormatError, batch), batched=True)
    with pytest.raises(FormatError, match=r"a\.jsonl.*key 700"):
        view[700]
    found = [number for batch in Batcher(view, 500, on_error="skip") for number in batch.index]
    assert set(range(2000)) - set(found) == {700, 702}
    with pytest.raises(IndexError, match="none of them alone"):
        rows.map(lambda batch: [batch][len(batch["id"]) // 300], batched=True).compute(len)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda batch: batch["id"], {"batched": True}, "must return a dict of lists"),
        (lambda batch: {"a": [1, 2]}, {"batched": True}, "given 1 rows, but its 'a' has 2"),
        (lambda batch: {"a": "b"}, {"batched": True}, "a value for each row"),
        (lambda row: 1, {"keep": "id"}, "keep= adds to the dict"),
        (lambda row: {}, {"keep": "typo"}, "typo"),
    ],
)
def test_mistakes(rows, function, options, message):
    for source in rows, SequenceReader([rows[0]]):
        with pytest.raises((TypeError, ValueError), match=message):
            source.map(function, **options)[0]
