"""Token files, and packing."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher, FormatError, SequenceReader, TokenReader
from aioiter._formats.tokens import Tokens
from aioiter.testing import check_format
from tests.support.files import GOLDEN


def documents(reader):
    return [sample.data["input_ids"].tolist() for sample in reader]


def test_what_megatron_wrote(tmp_path):
    """Its IndexedDatasetBuilder was given these documents, the second as two sequences."""
    expected = [[1, 2, 3], [4, 5, 65535], [7]]
    assert documents(TokenReader(GOLDEN / "megatron.bin")) == expected
    check_format(Tokens(), GOLDEN / "megatron.bin", [{"input_ids": each} for each in expected])
    with pytest.raises(FormatError, match="TokenReader"):
        len(aioiter.RecordReader(GOLDEN / "megatron.idx"))


@given(st.data())
def test_a_damaged_index_is_an_error_or_harmless(tmp_path, data):
    content = bytearray((GOLDEN / "megatron.idx").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "a.idx").write_bytes(content)
    (tmp_path / "a.bin").write_bytes((GOLDEN / "megatron.bin").read_bytes())
    try:
        assert sum(map(len, documents(TokenReader(tmp_path / "a.bin")))) == 7
    except FormatError as error:
        assert error.path.endswith("a.idx")


def test_a_header_is_never_read_as_tokens(tmp_path):
    tokens = np.array([376, 35615, 3, 4], "<u2")  # The first two look like the marks of zlib and gzip.
    (tmp_path / "flat.bin").write_bytes(tokens.tobytes())
    (tmp_path / "llmc.bin").write_bytes(struct.pack("<3i", 20240520, 1, 4).ljust(1024, b"\0") + tokens.tobytes())
    with open(tmp_path / "numpy.bin", "wb") as file:
        np.save(file, tokens.astype(">u2"))
    for name in "flat", "llmc", "numpy":
        assert documents(TokenReader(tmp_path / f"{name}.bin", dtype="uint16")) == [tokens.tolist()]
    np.save(tmp_path / "rows.npy", tokens.reshape(2, 2))
    np.save(tmp_path / "objects.npy", tokens.astype(object))
    (tmp_path / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1")
    assert documents(TokenReader(tmp_path / "rows.npy")) == tokens.reshape(2, 2).tolist()
    cases = [
        ("flat.bin", None, "needs a dtype"),
        ("llmc.bin", "int32", "are uint16"),
        ("objects.npy", None, "pickled"),
        ("pointer.bin", "uint16", "LFS"),
    ]
    for name, dtype, message in cases:
        with pytest.raises(FormatError, match=message):
            len(TokenReader(tmp_path / name, dtype=dtype))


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
        "attention_mask": [1, 1, 1, 1, 1, 0, 0],
        "position_ids": [0, 1, 2, 0, 1, 0, 1],
    }
    assert [each.data["labels"].tolist() for each in SequenceReader(items).pack(2, eos=9)] == [[-100, 2], [9, -100]]
    with pytest.raises(ValueError, match="position 0 takes 3 tokens"):
        len(SequenceReader(items).pack(2, eos=9, whole=True))


def test_whole_rows_are_nearly_full_and_lose_nothing():
    lengths = np.random.default_rng(0).lognormal(4.5, 0.9, 3000).astype(int).clip(1, 511)
    reader = SequenceReader([np.full(length, number + 1) for number, length in enumerate(lengths)])
    rows = np.concatenate([batch["labels"] for batch in Batcher(reader.pack(512, whole=True), 64)])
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


def test_tar_fields_are_decoded_on_request_but_never_a_pickle(tmp_path):
    aioiter.write([{"txt": "é", "ids": np.eye(2), "meta": {"a": [1, 2]}, "cls": 3, "pkl": b"."}], tmp_path / "a.tar")
    for kind in aioiter.TarReader, aioiter.TarStream:
        (sample,) = kind(tmp_path / "a.tar", decode=True)
        np.testing.assert_equal(
            sample.data, {"txt": "é", "ids.npy": np.eye(2), "meta.json": {"a": [1, 2]}, "cls": 3, "pkl": b"."}
        )
    np.save(tmp_path / "objects.npy", np.array([None]))
    aioiter.write([{"npy": (tmp_path / "objects.npy").read_bytes()}], tmp_path / "b.tar")
    with pytest.raises(FormatError, match="never loaded"):
        aioiter.TarReader(tmp_path / "b.tar", decode=True)[0]


def test_packing_reads_as_little_of_tokens_that_have_labels(tmp_path):
    aioiter.write([np.arange(1000, dtype=np.uint16)] * 1000, tmp_path / "a.bin")
    reader = TokenReader(tmp_path / "a.bin")
    rows = reader.with_labels(np.arange(1000)).pack(10)
    assert (len(rows), documents(rows.select([101]))) == (100_000, [list(range(10, 20))])
    assert rows[0].data.keys() == {"input_ids", "position_ids"} and reader.statistics().bytes_read < 100_000


def test_labels_that_are_sequences_are_packed_as_labels(tmp_path):
    np.save(tmp_path / "a.npy", tokens := np.arange(12).reshape(3, 4))
    relabelled = TokenReader(tmp_path / "a.npy").with_labels(-tokens)
    assert relabelled.pack(6)[1].data["labels"].tolist() == [-6, -7, -8, -9, -10, -11]
    assert TokenReader(tmp_path / "a.npy", label="input_ids").pack(6)[1].data["labels"].tolist() == [6, 7, 8, 9, 10, 11]
