import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import FormatError, mx
from aioiter._formats.face_pairs import parse_pairs

IMAGES, SAME = [b"\xff\xd8a", b"b", b"\x80c", b"d"], [True, False]
AS_ARRAYS = [np.frombuffer(image, np.uint8).reshape(-1, 1).copy() for image in IMAGES]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("stored", [(IMAGES, SAME), (AS_ARRAYS, np.array(SAME)), [IMAGES, list(np.array(SAME))]])
def test_every_way_of_storing_them(tmp_path, protocol, stored):
    (path := tmp_path / "lfw.bin").write_bytes(pickle.dumps(stored, protocol))
    assert mx.load_pairs(path) == (IMAGES, SAME)


def test_python_2s_strings_are_bytes():
    assert parse_pairs(b"\x80\x02](U\x02\xff\xd8U\x01be]\x88a\x86.") == ([b"\xff\xd8", b"b"], [True])


def test_code_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (path := tmp_path / "lfw.bin").write_bytes(pickle.dumps(([MakesAFolder()], [])))
    with pytest.raises(FormatError, match=r"lfw\.bin.*asks to run.*mkdir"):
        mx.load_pairs(path)
    assert not (tmp_path / "made").exists()


@given(st.data())
def test_damage_raises_nothing_but_format_errors(data):
    damaged = bytearray(pickle.dumps((AS_ARRAYS, SAME), 4))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        images, same = parse_pairs(bytes(damaged))
    except FormatError:
        return
    assert len(images) == 2 * len(same)
