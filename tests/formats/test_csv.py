"""CSV as Python's own module, pandas and spreadsheets write it."""

import csv
import gzip
import io
import random

import pytest

from aioiter import Batcher, BlockShuffle, FormatError, dataset
from tests.support.running import need

need("pyarrow", "parquet")

ROWS = [{"id": 1, "text": "a"}, {"id": 2, "text": "b, c; d"}]


def saved(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return dataset(tmp_path / name, **options)


@pytest.mark.parametrize("seed", range(12))
def test_random_cells_read_as_the_csv_module_wrote_them(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("aioiter._formats.text._BLOCK_BYTES", 64)
    rng = random.Random(seed)
    texts = ["x" + "".join(rng.choices('ab ,;\t"\n\ré', k=rng.randrange(12))) for _ in range(200)]
    rows = [{"id": at, "a b": rng.choice(texts), "c": rng.choice([None, *texts])} for at in range(150)]
    with open(tmp_path / "a.csv", "w", newline="", encoding=["utf-8", "utf-8-sig"][seed % 2]) as file:
        quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed // 6]
        writer = csv.DictWriter(file, list(rows[0]), delimiter=",;\t"[seed % 3], quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
    data = dataset(tmp_path / "a.csv")
    assert list(data) == rows
    for shuffle in True, BlockShuffle(100, 500):
        batches = Batcher(data, 16, shuffle=shuffle)
        found = dict(pair for batch in batches for pair in zip(batch["id"], batch["c"], strict=True))
        assert found == {row["id"]: row["c"] for row in rows}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("A.CSV", '\ufeffid,text\r\n1,a\r\n2,"b, c; d"'),
        ("a.csv", 'id;text\r1;a\r2;"b, c; d"\r'),
        ("a.csv", '\n,\nid,text\n\n1,a\n,\n  \n2,"b, c; d"\n,,\n\n'),
        ("a.csv", 'sep=;\nid;text\n1;a\n2;"b, c; d"\n'),
        ("a.csv", 'id,text,,\n1,a,,\n2,"b, c; d",,\n'),
        ("a.tsv", "id\ttext\n1\ta\n2\tb, c; d\n"),
        ("a.csv", "id|text\n1|a\n2|b, c; d\n"),
        ("a.csv.gz", gzip.compress(b'id,text\n1,a\n2,"b, c; d"\n', mtime=0)),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, name, content):
    assert list(saved(tmp_path, content, name)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Sales in May\nid,text\n1,a\n", "line 2: the row has 2 cells, but the heading has 1.*title"),
        ("Sales in May\nid;text\n1;a\n", "line 1: this line has one cell.*title"),
        ("Sales in May,,\nid,text,more\n1,a,b\n", "line 1: the heading has no name for column 2.*title"),
        ("id,text,id\n1,a,2\n", "line 1: the heading has the name 'id' more than once"),
        ('id,text\r\n1,"a\r\nb"\r\n2,b,c\r\n', "line 4: the row has 3 cells"),
        ("id,text\n1,a\n2", "line 3: the row has 1 cell,"),
        ('id,text\n1,"a\n2,b" c\n', "line 2: a cell starts with a quote"),
        ('id,text\n1,a\n2,"b\n', "line 3: a cell starts with a quote"),
        ("id,text\n1,a\n2,é\n".encode("cp1252"), "line 3: the byte 0xe9 is not UTF-8"),
        ("id,text\n1,a\n".encode("utf-16"), "line 1: .*UTF-16"),
        ("1.5,2\n3,4\n", "line 1: the file starts with numbers"),
        ("1.5,2.5,setosa\n3,4,x\n", "line 1: the file starts with numbers"),
        ("\n", "the file is empty"),
    ],
)
def test_what_is_ambiguous_gets_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(FormatError, match=rf"a\.csv.*{message}"):
        len(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "", "NA", "null"], [1, -2, None, None, None]),
        (["1", "1.5", "1e3", "-inf"], [1.0, 1.5, 1000.0, -float("inf")]),
        (["True", "false", ""], [True, False, None]),
        ([str(2**63 - 1), " 7"], [2**63 - 1, 7]),
        *(
            (cells, cells)
            for cells in (["00501", "1"], ["1,5"], ["+1"], [str(2**63)], [str(2**53 + 1), "0.5"], ["1e999"])
        ),
        *((cells, cells) for cells in (["NA"], ["NA", "US"], ["Nan"], ["true", "1"], ["2024-01-01"], ['5" pipe'])),
    ],
)
def test_types_come_from_all_cells_of_all_files_and_lose_none(tmp_path, cells, values):
    for at, cell in enumerate(cells):
        (tmp_path / f"{at}.csv").write_text(f"id;x\n{at};{cell}\n")
    found = [row["x"] for row in dataset(tmp_path)]
    assert (found, list(map(type, found))) == (values, list(map(type, values)))


def test_a_schema_overrides_the_columns_that_it_names(tmp_path):
    data = saved(tmp_path, "a,b,c\n1,2,2024-01-02\n3,NA,\n", schema={"a": str, "b": "float32", "c": "date32"})
    assert list(map(str, data.schema.types)) == ["string", "float", "date32[day]"]
    assert data[1] == {"a": "3", "b": None, "c": None}
    with pytest.raises(FormatError, match="line 3: the column 'a' has 'x', which is no int8"):
        len(saved(tmp_path, "a\n1\nx\n2\n", schema={"a": "int8"}))


def test_a_tsv_with_no_quoting_keeps_its_quotes(tmp_path):
    data = saved(tmp_path, 'id\ttext\n1\t"Stop\n2\t"Go," he said\n', "a.tsv")
    assert data["text"].tolist() == ['"Stop', '"Go," he said']


def test_a_tsv_whose_quotes_may_or_may_not_join_its_lines_is_refused(tmp_path):
    content = 'id\ttext\n0\t"Hi"\n1\t"Stop\n2\tnow\n3\tgo"\n'
    with pytest.raises(FormatError, match=r"line 3: .* one row or several"):
        len(saved(tmp_path, content, "a.tsv"))
    # Other lines can settle it either way.
    assert saved(tmp_path, content + '4\t"a\nb"\n', "b.tsv")["id"].tolist() == [0, 1, 4]
    assert saved(tmp_path, content + '4\t"a" b\n', "c.tsv")["id"].tolist() == [0, 1, 2, 3, 4]


def test_what_pandas_writes(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [0.1, 1e-30, None], "ok": [True, False, True], "text": ["a\nb", '"', "é"]})
    frame.to_csv(tmp_path / "a.csv")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert list(dataset(tmp_path)) == [{"": at, **row} for at, row in enumerate(rows)]


def test_headings_that_look_like_something_else(tmp_path):
    assert saved(tmp_path, 'size 5",b\n1,2\n3 ",4\n')["b"].tolist() == [2, 4]
    assert saved(tmp_path, "Last, First, Middle\tage\na\t1\n", "a.tsv").columns == ["Last, First, Middle", "age"]
    assert saved(tmp_path, "x^2,b\n1,2\n").columns == ["x^2", "b"]


@pytest.mark.parametrize("content", ['text\n"Stop\nnow\ngo"\nend\n', 'id\t"text\n0\ta"\n1\tb\n'])
def test_quotes_in_a_lone_column_or_a_heading_join_no_lines_in_silence(tmp_path, content):
    with pytest.raises(FormatError, match="one row or several"):
        len(saved(tmp_path, content, "a.tsv"))


@pytest.mark.parametrize("rows", [[("x", '"Stop'), ('size 5"', "y")], [("x", "y"), ('"', '"')]])
def test_a_tsv_that_is_whole_only_without_quoting_is_read_so(tmp_path, rows):
    data = saved(tmp_path, "".join(f"{a}\t{b}\n" for a, b in [("a", "b"), *rows]), "a.tsv")
    assert [(row["a"], row["b"]) for row in data] == rows


@pytest.mark.parametrize("second", ['"x\ty"\t1', '"x" y\t1'])
def test_a_short_row_of_a_tsv_is_named_with_quoting_or_without(tmp_path, second):
    with pytest.raises(FormatError, match=r"line 4: the row has 1 cell"):
        len(saved(tmp_path, f"a\tb\n{second}\nz\t2\nshort\n", "a.tsv"))


def as_tsv(rows, **options):
    csv.writer(text := io.StringIO(), delimiter="\t", **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(("text", "quoting"), [('say "hi" now', csv.QUOTE_MINIMAL), ("hi", csv.QUOTE_ALL)])
@pytest.mark.parametrize("damage", ['7\t"cut o', '7\t"Stop," he said', '"p\tq"'])
@pytest.mark.parametrize("before", [0, 50])
def test_damage_in_a_quoted_tsv_is_named_and_changes_no_other_row(tmp_path, text, quoting, damage, before):
    lines = as_tsv([("id", "text"), *enumerate([text] * 50)], quoting=quoting).splitlines()
    lines.insert(before + 1, damage)
    with pytest.raises(FormatError, match=f"line {before + 2}: (a cell starts with a quote|the row has 1 cell)"):
        len(saved(tmp_path, "\n".join(lines), "a.tsv"))


@pytest.mark.parametrize(("last", "quoting"), [('say "hi"', csv.QUOTE_MINIMAL), ("c", csv.QUOTE_ALL)])
def test_a_lone_column_keeps_its_line_breaks_where_the_writer_shows_that_it_quotes(tmp_path, last, quoting):
    content = as_tsv([["text"], ["a\nb"], [last]], quoting=quoting)
    assert saved(tmp_path, content, "a.tsv")["text"].tolist() == ["a\nb", last]


@pytest.mark.parametrize(
    "rows",
    [
        [("id", '"text'), ("x", 'a"'), ("y", '"b" c')],
        [('"Best" pick', "b"), ("x", "y")],
        [('"a', "b"), ("x", "y")],
        [("a", "b"), ('"Go," he said "now"', 'x = ""'), ("x", '5" pipe')],
    ],
)
def test_a_tsv_with_no_quoting_has_none_in_its_heading_either(tmp_path, rows):
    data = saved(tmp_path, "".join("\t".join(row) + "\n" for row in rows), "a.tsv")
    assert [tuple(data.columns), *(tuple(row.values()) for row in data)] == rows


def test_a_short_line_does_not_let_two_stray_quotes_swallow_the_rows_between_them(tmp_path):
    rows = "1\tx\n" * 20
    with pytest.raises(FormatError, match=r"line 2: .* one row or several"):
        len(saved(tmp_path, f'id\ttext\n0\t"a\n{rows}short\n{rows}2\t5"\n', "a.tsv"))


def test_an_open_quote_in_a_tsv_may_be_any_distance_from_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("aioiter._formats.text._BLOCK_BYTES", 64)
    monkeypatch.setattr("aioiter._formats.text._MOST_ROW_BYTES", 256)
    data = saved(tmp_path, 'id\ttext\n0\t"Stop\n' + "1\tx\n" * 200, "a.tsv")
    assert data["text"].tolist() == ['"Stop'] + ["x"] * 200


@pytest.mark.parametrize(
    "cells", [['"', "Go", '"', '-_-""'], ['"""Do it.', "More.", '"""', 'g("x")'], ['"a ""b"""', '"', "Go", '"']]
)
def test_doubled_quotes_in_plain_text_let_no_rows_be_joined(tmp_path, cells):
    with pytest.raises(FormatError, match="one row or several"):
        len(saved(tmp_path, "id\ttext\n" + "".join(f"1\t{cell}\n" for cell in cells * 20), "a.tsv"))


def test_quotes_around_a_title_stay_where_the_writer_leaves_others_bare(tmp_path):
    titles = ['"Heroes"', 'The "big" one'] * 30
    assert saved(tmp_path, "\n".join(["title", *titles]), "a.tsv")["title"].tolist() == titles
    # One row that was added by hand does not change the others.
    edited = saved(tmp_path, "title\n" + '"one, two"\n' * 3 + '5" pipe\n', "b.tsv")
    assert edited["title"].tolist() == ["one, two"] * 3 + ['5" pipe']


@pytest.mark.parametrize(
    ("content", "line"), [("a\tb\n" + '1\t"one, two"\n' * 30, 32), ('\t"a"\n', 2), ('a\tb\n1\t"x ""y"""\n', 3)]
)
def test_a_quoted_tsv_that_is_cut_off_is_refused(tmp_path, content, line):
    with pytest.raises(FormatError, match=f"line {line}: a cell starts with a quote"):
        len(saved(tmp_path, content + '2\t"thr', "a.tsv"))


def test_a_cell_of_lines_that_are_indented_with_a_tab(tmp_path):
    code = "all:" + "\n\tcc x" * 30
    assert saved(tmp_path, as_tsv([("code", "id"), (code, 1)]), "a.tsv")["code"].tolist() == [code]


@pytest.mark.parametrize(("first", "advice"), [('"x"', "Put quotes around"), ('"x" y', "This file has no quoting")])
def test_the_advice_on_an_extra_tab_fits_the_file(tmp_path, first, advice):
    with pytest.raises(FormatError, match=f"line 3: the row has 3 cells.*{advice}"):
        len(saved(tmp_path, f"a\tb\n{first}\t1\np\tq\tr\n", "a.tsv"))


@pytest.mark.parametrize(
    "content",
    [
        'text\n"""One."""\nf("a")\n"""Two\nmore\n"""\n',
        'id\ttext\n0\t"a\tb"\n1\t"Stop\n2\tnow\n3\tgo"\n4\tsay "hi" now\n',
    ],
)
def test_a_quote_outside_the_quoted_cells_outweighs_a_sign_of_quoting(tmp_path, content):
    with pytest.raises(FormatError, match="one row or several"):
        len(saved(tmp_path, content, "a.tsv"))


@pytest.mark.parametrize(
    ("name", "last", "quoting"), [("log", "two\nlines", csv.QUOTE_MINIMAL), ('size "in"', "x", csv.QUOTE_ALL)]
)
def test_lines_that_look_whole_stay_in_their_cell_if_the_writer_quotes(tmp_path, name, last, quoting):
    logs = ["Error: x\n\tat A.b(A.java:1)"] * 4 + [last]
    data = saved(tmp_path, as_tsv([("id", name), *enumerate(logs)], quoting=quoting), "a.tsv")
    assert data[name].tolist() == logs
