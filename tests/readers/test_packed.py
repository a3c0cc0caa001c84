"""Rows of tokens, and the copy that spares tokenising again."""

import collections
import gc
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher, FormatError, ReadOptions, SequenceReader, TokenReader
from aioiter._readers import kept_tokens
from tests.support.running import eventually


def documents(reader):
    return [sample.data["input_ids"].tolist() for sample in reader]


DOCUMENTS = st.lists(st.lists(st.integers(1, 99), max_size=9), min_size=1, max_size=150)


@given(DOCUMENTS, st.integers(1, 8), st.sampled_from([None, 0]), st.booleans(), st.data())
def test_rows_are_cut_from_the_documents_end_to_end(tmp_path, docs, length, eos, is_stored, data):
    overlap, reader = data.draw(st.integers(0, length - 1)), SequenceReader([{"input_ids": each} for each in docs])
    if is_stored:
        aioiter.write(reader, tmp_path / "a.bin")
        stored = TokenReader(tmp_path / "a.bin")
        reader = aioiter.concat([stored.select(slice(3)), stored.select(slice(3, None))])
    line = [(token, at) for doc in docs for at, token in enumerate(doc + [eos] * (eos is not None))]
    rows = [line[at : at + length] for at in range(0, len(line) - length + 1, length - overlap)]
    expected = [([token for token, _ in row], [min(at, place) for place, (_, at) in enumerate(row)]) for row in rows]
    packed = reader.pack(length, eos=eos, overlap=overlap)
    assert [(each.data["input_ids"].tolist(), each.data["position_ids"].tolist()) for each in packed] == expected


def test_whole_documents_with_their_labels():
    items = [
        {"input_ids": [1, 2], "labels": [-100, 2], "attention_mask": [1, 1], "id": "a"},
        {"input_ids": [3], "labels": [-100], "attention_mask": [1], "id": "b"},
    ]
    assert {
        name: values.tolist()
        for name, values in SequenceReader(items).pack(7, eos=9, whole=True, pad_id=8)[0].data.items()
    } == {
        "input_ids": [1, 2, 9, 3, 9, 8, 8],
        "labels": [-100, 2, 9, -100, -100, -100, -100],
        "position_ids": [0, 1, 2, 0, 1, 0, 1],
    }
    assert [each.data["labels"].tolist() for each in SequenceReader(items).pack(2, eos=9)] == [[-100, 2], [-100, -100]]
    with pytest.raises(ValueError, match="position 0 takes 3 tokens"):
        len(SequenceReader(items).pack(2, eos=9, whole=True))


def test_whole_rows_are_nearly_full_and_lose_nothing():
    lengths = np.random.default_rng(0).lognormal(4.5, 0.9, 3000).astype(int).clip(1, 511)
    reader = SequenceReader([np.full(length, number + 1) for number, length in enumerate(lengths)])
    rows = np.concatenate([batch["data"] for batch in Batcher(reader.pack(512, whole=True), 64)])
    assert np.bincount(rows[rows > 0])[1:].tolist() == lengths.tolist() and (rows > 0).mean() > 0.95
    assert sum(len(set(row[row > 0])) for row in rows) == len(lengths)


def test_only_the_tokens_of_a_row_are_read(tmp_path):
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(100 << 30)
    packed = TokenReader(tmp_path / "a.bin", dtype="uint16").pack(2048)
    assert (len(packed), packed[-1].data["input_ids"].dtype) == (25 << 20, np.int64)
    assert packed.statistics().bytes_read < 30_000


def test_other_lengths_are_an_error_and_refuse_a_state():
    reader = SequenceReader([[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="expects 1 tokens for key 0, but its 'data' has 2"):
        next(Batcher(reader.map(lambda sample: sample.data).pack(2, lengths=[1, 3]), 1, on_error="skip"))
    for one, other in [
        (reader.pack(2), reader.pack(2, lengths=[1, 3])),
        [reader.filter(lambda sample, at=at: sample.key == at) for at in (0, 1)],
    ]:
        with pytest.raises(ValueError, match="other data"):
            Batcher(other, 1).load_state_dict(Batcher(one, 1).state_dict())


def test_packing_reads_as_little_of_tokens_that_have_labels(tmp_path):
    aioiter.write([np.arange(1000, dtype=np.uint16)] * 1000, tmp_path / "a.bin")
    reader = TokenReader(tmp_path / "a.bin")
    rows = reader.with_labels(np.arange(1000)).pack(10)
    assert (len(rows), documents(rows.select([101]))) == (100_000, [list(range(10, 20))])
    assert rows[0].data.keys() == {"input_ids", "position_ids"} and reader.statistics().bytes_read < 100_000


def test_labels_that_are_sequences_are_packed_as_labels(tmp_path):
    np.save(tmp_path / "a.npy", tokens := np.arange(12).reshape(3, 4))
    relabelled = TokenReader(tmp_path / "a.npy").with_labels(-tokens)
    assert relabelled.pack(6)[1].data["labels"].tolist() == [-100, -7, -100, -9, -10, -11]
    assert TokenReader(tmp_path / "a.npy", label="input_ids").pack(6)[1].data["labels"].tolist() == [
        -100,
        7,
        -100,
        9,
        10,
        11,
    ]


def pieces_in(rows):
    """The tokens of each document or piece, without the padding of 0."""
    for row in rows:
        starts = np.flatnonzero(row.data["position_ids"] == 0)[1:]
        yield from (each.tolist() for each in np.split(row.data["input_ids"], starts) if each.any())


@given(DOCUMENTS, st.integers(1, 6), st.sampled_from([None, 100]), st.sampled_from(["truncate", "split", "drop"]))
def test_too_long(docs, length, eos, too_long):
    spans = [doc + [eos] * (eos is not None) for doc in docs]
    expected = {
        "truncate": [each[:length] for each in spans],
        "split": [each[at : at + length] for each in spans for at in range(0, len(each), length)],
        "drop": [each for each in spans if len(each) <= length],
    }[too_long]
    reader = SequenceReader([{"input_ids": each} for each in docs])
    rows = reader.pack(length, eos=eos, whole=True, pad_id=0, too_long=too_long)
    assert sorted(pieces_in(rows)) == sorted(filter(None, expected))
    assert rows.statistics().too_long == sum(len(each) > length for each in spans)


def test_too_long_is_logged_once_and_belongs_to_the_state(tmp_path, caplog):
    aioiter.write([[1] * size for size in (2, 9, 12)], tmp_path / "a.bin")
    rows = TokenReader(tmp_path / "a.bin").pack(4, whole=True, too_long="split")
    batcher = Batcher(aioiter.concat([rows, rows]), 2, shuffle=aioiter.BlockShuffle())
    assert [sum(int(batch["input_ids"].sum()) for batch in batcher) for _ in range(2)] == [46, 46]
    assert caplog.messages == ["pack has split 2 of 3 samples, as a row has 4 tokens"]
    assert batcher.statistics().too_long == 4
    one, other = (SequenceReader([[1] * 5, [1]]).pack(4, whole=True, too_long=way) for way in ("split", "truncate"))
    with pytest.raises(ValueError, match="other data"):
        Batcher(one, 1).load_state_dict(Batcher(other, 1).state_dict())
    with pytest.raises(ValueError, match="needs it"):
        rows.pack(4, too_long="drop")


@pytest.mark.parametrize("name", ["completion_mask", "assistant_masks"])
def test_labels_follow_a_mask_unless_there_are_some(name):
    items = [{name: [0, 1, 1], "input_ids": np.array([1, 2, 3], np.uint16)}, {name: [True, False], "input_ids": [4, 5]}]
    labels = SequenceReader(items).pack(8, eos=9, whole=True)[0].data["labels"]
    assert labels.tolist() == [-100, 2, 3, 9, -100, -100, -100, -100]
    own = SequenceReader([items[1] | {"labels": [6, 7]}]).pack(2, whole=True)[0].data["labels"]
    assert own.tolist() == [-100, 7]


def test_a_tokenizers_padding_is_left_out():
    items = [{"input_ids": [1, 2, 7], "attention_mask": [1, 1, 0]}, {"input_ids": [7, 3], "attention_mask": [0, 1]}]
    assert documents(SequenceReader(items).pack(3)) == [[1, 2, 3]]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Opens 60 documents that count how often they are tokenised. Their tokens need each type that is kept."""
    monkeypatch.setattr(kept_tokens, "_SEGMENT_BYTES", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"id": number}) + "\n" for number in range(60)))

    def opened(**options):
        calls = collections.Counter()

        def tokenise(row):
            calls[row["id"]] += 1
            return {"input_ids": [row["id"] ** 7] * 50, "labels": [row["id"]] * 50}

        rows = aioiter.dataset(tmp_path / "a.jsonl", options=ReadOptions(**options))
        return rows, rows.map(tokenise), calls

    return opened


def assert_whole_epochs(rows):
    batcher = Batcher(rows, 4, shuffle=True)
    for _ in range(3):
        found = [(batch["input_ids"], batch.index) for batch in batcher]
        tokens, positions = map(np.concatenate, zip(*found, strict=True))
        assert tokens[positions.argsort()].ravel().tolist() == [number**7 for number in range(60) for _ in range(50)]


def copies(tmp_path):
    return list(tmp_path.glob("tmp/**/*.block"))


@pytest.mark.parametrize("lengths", [None, [50] * 60])
@pytest.mark.parametrize("end", ["close", "close the files", "forget"])
def test_each_document_is_tokenised_once_and_its_copy_goes_with_the_reader(tmp_path, corpus, lengths, end):
    files, tokens, calls = corpus(cache_dir=tmp_path / "cache")
    rows = tokens.pack(10, lengths=lengths)
    assert_whole_epochs(rows)
    assert list(calls.values()) == [1] * 60
    assert len(copies(tmp_path)) > 5
    assert os.name != "posix" or {each.stat().st_mode & 0o77 for each in copies(tmp_path)} == {0}
    if end == "forget":
        del rows
    else:
        (rows if end == "close" else files).close()
    eventually(lambda: gc.collect() is None or not copies(tmp_path))


def test_tokens_that_do_not_fit_are_made_again(tmp_path, corpus, caplog):
    _, tokens, calls = corpus(scratch_bytes=5000)
    assert_whole_epochs(rows := tokens.pack(10))
    assert calls[0] == 1 and calls[59] > 3 and len(rows) == 300
    assert 0 < sum(each.stat().st_size for each in copies(tmp_path)) <= 5000
    assert len(caplog.messages) == 1 and "scratch_bytes is 5,000" in caplog.text


def test_no_other_reader_gets_the_tokens(corpus):
    files, tokens, _ = corpus()
    assert_whole_epochs(rows := tokens.pack(10))
    other = files.map(lambda row: [7] * 50).pack(10)
    assert other[0]["data"].tolist() == [7] * 10 and rows[299]["input_ids"][0] == 59**7
    stored = files.map(len).pack(10, lengths=[50] * 60)
    assert len(stored) == len(pickle.loads(pickle.dumps(stored))) == 300


def test_a_bad_document_costs_only_its_rows():
    def picky(sample):
        if sample.key == 1:
            raise FormatError("bad")
        return sample.data

    rows = SequenceReader([[1, 2], [3, 4], [5, 6]]).map(picky).pack(2, lengths=[2, 2, 2])
    assert next(Batcher(rows, 3, on_error="skip"))["data"].tolist() == [[1, 2], [5, 6]]


def test_what_counts_as_a_sequence():
    items = [{"input_ids": [1, 2], "completion_mask": (0, 0), "tags": tags} for tags in (["a"], [])]
    assert SequenceReader(items).pack(4, whole=True)[0].data["labels"].tolist() == [-100] * 4
    with pytest.raises(ValueError, match="0 and 2 has 'completion_mask'"):
        len(SequenceReader([*items, {"input_ids": [1]}]).pack(4))
    padded, _ = aioiter.PadToLongest(2)(
        [{"input_ids": [5] * size, "assistant_masks": [True] * size} for size in (1, 2)]
    )
    assert (padded["input_ids"][0].tolist(), padded["assistant_masks"][0].tolist()) == ([5, 2], [True, False])


@pytest.mark.parametrize("whole", [False, True])
def test_the_kept_tokens_go_with_a_view_that_is_dropped_unclosed(tmp_path, corpus, no_collector, whole):
    def kept():
        return [path for path in tmp_path.glob("tmp/**/*") if path.is_file() and path.stat().st_size >= 1000]

    rows = corpus()[1].pack(100, whole=whole)
    assert_whole_epochs(rows)
    assert kept()
    del rows
    eventually(lambda: not kept())
