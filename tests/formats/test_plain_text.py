import random

import pytest

from aioiter import Batcher, FormatError, dataset


@pytest.mark.parametrize("seed", range(6))
def test_lines_are_those_of_a_text_file_of_pythons(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("aioiter._formats.text._BLOCK_BYTES", 16)
    text = "{" + "".join(random.Random(seed).choices(["a", "é", " ", "\u2028", "\f", "\n", "\r\n", "\r"], k=400))
    (path := tmp_path / "a.TXT").write_bytes(text.encode(["utf-8", "utf-8-sig"][seed % 2]))
    with open(path, encoding="utf-8-sig") as file:
        lines = [line.removesuffix("\n") for line in file]
    assert list(dataset(tmp_path)) == [{"text": line} for line in lines]
    assert sorted(line for batch in Batcher(dataset(path), 9, shuffle=True) for line in batch["text"]) == sorted(lines)


def test_another_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "a.txt").write_bytes("a\r\nb\r\ncafé\n".encode("cp1252"))
    with pytest.raises(FormatError, match=r"a\.txt, line 3: .*another encoding"):
        len(dataset(tmp_path))
