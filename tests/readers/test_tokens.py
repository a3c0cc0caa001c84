"""Token files."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import FormatError, TokenReader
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
