import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import FormatError
from aioiter._formats.image_list import parse_image_list
from aioiter._formats.recordio.index import index_line, parse_index


def index_of(text, step=1000):
    keys, offsets = parse_index([text[at : at + step] for at in range(0, len(text), step)], 2**44)
    return list(zip(keys.tolist(), offsets.tolist(), strict=True))


def list_of(text):
    images = parse_image_list([text])
    return list(
        zip(images.keys, [np.frombuffer(label, "<f4").tolist() for label in images.labels], images.paths, strict=True)
    )


@given(st.lists(st.tuples(st.integers(-(2**63) + 1, 2**63 - 1), st.integers(0, 2**44))), st.integers(1, 100))
def test_an_index_round_trips(pairs, step):
    assert index_of(b"".join(index_line(*pair) for pair in pairs), step) == pairs


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    "text",
    [
        b"5\t0\n2\t1024",
        b"5\t0\r\n2\t1024\r\n",
        b"5\t0\r2\t1024\r",
        b"\xef\xbb\xbf5\t0\n\xef\xbb\xbf2\t1024\n",
        b"\n5\t0\n\n \t\n2\t1024\n\n",
        b"5 0\n2 1024\n",
        b"  5   0  \n2 \t1024\t\n",
        b"5,0\n,\n2,1024\n",
        b'"5";"0"\n"2";"1024"\n',
        b"5\t0\t99\n2\t1024\tname\n",
    ],
)
def test_an_index_reads_alike_however_it_was_saved(text, step):
    assert index_of(text, step) == [(5, 0), (2, 1024)]


@pytest.mark.parametrize(
    "line",
    [
        b"7",
        b"7\t",
        b"\t7",
        b"key\toffset",
        b"7\t1,024",
        b"7\t1 024",
        b"7\t1.5",
        b"7\t1e3",
        b"7\t-4",
        b"7\t" + b"9" * 18,
        b"9" * 25 + b"\t0",
    ],
)
def test_a_doubtful_index_line_is_named(line):
    with pytest.raises(FormatError) as caught:
        index_of(b"1\t0\n2\t8\n" + line + b"\n4\t16\n")
    assert caught.value.line == 3


@pytest.mark.parametrize(
    "text",
    [
        "3\t1.000000\t-2.5\tan image/猫.jpg\n",
        "\ufeff3\t1\t-2.5\tan image\\猫.jpg\r\n\r\n",
        '3\t1\t-25E-1\t"an image/猫.jpg"\t\t\n\t\t\t\n',
        "3,1,-2.5,an image/猫.jpg\n",
        '"3";"1";"-2.5";"an image/猫.jpg"',
        " 3 \t 1 \t -2.5 \t an image/猫.jpg ",
    ],
)
def test_a_list_reads_alike_however_it_was_saved(text):
    assert list_of(text.encode()) == [(3, [1, -2.5], "an image/猫.jpg")]


def test_a_path_may_hold_the_other_separators():
    assert list_of(b'0\t1\ta,b;"c".jpg\n1,2,"d,e.jpg"') == [(0, [1], 'a,b;"c".jpg'), (1, [2], "d,e.jpg")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 2 my file.jpg", "tabs"),
        (b"id\tlabel\tpath", "heading"),
        (b"1\t2,5\ta.jpg", "decimal point"),
        (b"1\t\ta.jpg", "not a plain number"),
        (b"1\t16777217\ta.jpg", "float32"),
        (b"1\t2\tcaf\xe9.jpg", "UTF-8"),
        ("1\t2\ta.jpg".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_doubtful_list_line_is_named(line, cause):
    with pytest.raises(FormatError, match=cause) as caught:
        list_of(b"0\t1\ta.jpg\n\n" + line)
    assert caught.value.line == 3


@given(
    st.lists(
        st.sampled_from([b"1", b"0.5", b"\t", b"\n", b"\r", b",", b'"', b" ", b"\0", b"\xff", b"a", b"-", b"e99"])
    ).map(b"".join)
)
def test_any_text_gives_columns_of_one_length_or_a_format_error(text):
    for parse in index_of, list_of:
        try:
            assert len(parse(text)) <= len(text.splitlines())
        except FormatError as error:
            assert 1 <= error.line <= len(text.splitlines())


def test_an_endless_line_is_refused():
    with pytest.raises(FormatError, match="longer than"):
        parse_index(iter(lambda: b"1" * 2**20, None), 2**44)
