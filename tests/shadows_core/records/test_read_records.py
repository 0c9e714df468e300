import bz2
import csv
import gzip
import io
import json
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadows_core.errors import InputError
from shadows_core.records import Encoding, look_up, parse_cell, read_records

ROWS = [
    {"id": "1", "text": 'Café, "quoted"; and\na second line'},
    {"id": "2", "text": "NA"},
    {"id": "3", "text": "null"},
    {"id": "4", "text": "  indented\ttab"},
]


def jsonl(rows=ROWS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(delimiter=",", rows=ROWS, header=("id", "text")):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(
        [header, *(row.values() for row in rows)]
    )
    return out.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [record.fields for record in read_records(tmp_path / name, ["text"], **options)]

    return read


FORMATS = {
    "a.jsonl": jsonl(),
    "lines.json": jsonl(),
    "list.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "one-line.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "a.csv": table(),
    "A.TSV": table("\t"),
    "semicolons.csv": table(";"),
    "title.csv": "Export of my texts, 2024\n\n" + table(),
    "sep.csv": "sep=;\n" + table(";"),
    "case.csv": table(header=("id", "TEXT ")),
    "empty-rows.csv": ",\n" + table() + ",\n\n",
}
SAVED = {
    "utf-8": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd in two frames": lambda text: zstd(text.encode()[:9]) + zstd(text.encode()[9:]),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    assert {way: read(name, save(FORMATS[name])) for way, save in SAVED.items()} == dict.fromkeys(
        SAVED, ROWS
    )


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")), max_size=4),
    st.sampled_from(",;\t"),
)
def test_what_python_writes_is_read_back(tmp_path_factory, texts, delimiter):
    folder = tmp_path_factory.mktemp("files")
    rows = [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    for name, content in ("a.csv", table(delimiter, rows)), ("a.jsonl", jsonl(rows)):
        (folder / name).write_bytes(content.encode())
        assert [record.fields for record in read_records(folder / name, ["text"])] == rows


@pytest.mark.parametrize(
    ("field", "own"), [("Text", {"Text": "a page"}), ("page.text", {"page": {"text": "a page"}})]
)
def test_a_record_with_a_list_in_it_is_not_taken_for_a_wrapper(tmp_path, field, own):
    rows = [own | {"links": [{"text": "click here"}]}] * 2
    (tmp_path / "a.json").write_text(jsonl(rows))
    assert [record.fields for record in read_records(tmp_path / "a.json", [field])] == rows


def test_unicode_line_separators_do_not_end_a_record(read):
    rows = [{"id": "1", "text": "a\u2028b\u2029c\x85d\x0ce"}]
    assert read("a.jsonl", jsonl(rows)) == read("a.csv", table(rows=rows)) == rows


def test_other_fields_may_start_null_and_mix_types(read):
    rows = [{"text": "a", "meta": value} for value in (None, 1, "two", [3], {"four": 4})]
    assert read("a.jsonl", jsonl(rows)) == rows


def test_python_s_nan_and_half_a_surrogate_pair_are_read(read):
    (row,) = read("a.jsonl", '{"text": "a\\ud83d", "score": NaN}\n')
    assert row["text"] == "a\ufffd"


def test_a_very_long_text_is_read_whole(read):
    rows = [{"id": "1", "text": "word " * 600_000}]
    assert read("a.csv", table(rows=rows)) == read("a.json", json.dumps(rows, indent=1)) == rows


def test_a_list_longer_than_the_read_ahead_keeps_its_line_numbers(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "x" * 1000}] * 3000, indent=1))
    assert [r.line for r in read_records(tmp_path / "a.json")] == list(range(2, 9001, 3))


def test_one_column_keeps_its_commas_and_a_bare_tsv_its_quotes(read):
    assert read("a.csv", 'text\nred, green\n"a ""b"""\n') == [
        {"text": "red, green"},
        {"text": 'a "b"'},
    ]
    rows = read("a.tsv", 'id\ttext\n1\t"Stop," he said\n2\t"Open\n3\tplain\n')
    assert [row["text"] for row in rows] == ['"Stop," he said', '"Open', "plain"]


def test_parquet_and_text(read, tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert [record.fields for record in read_records(tmp_path / "a.parquet")] == ROWS
    assert read("a.txt", "\ufeffone\r\n\r\ntwo\r\n") == [{"text": "one\n\ntwo"}]


LONG = jsonl([{"text": str(number**9)} for number in range(5000)]).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "a.jsonl line 3: it is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n7\n', "line 2: it holds 7"),
        ("a.jsonl", '{"text": "a"}\n{"a":' + "[" * 50_000 + "\n", "line 2: .* too deeply"),
        ("a.json", '[\n{"text": "a"},\n{"text": }\n]', "line 3: it is not valid JSON"),
        ("a.json", '[\n{"text": "a"},\n', "ends before its list"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "line 3: it has 3 cells"),
        ("a.csv", "id,text\n1,a\nbroken off\n", "line 3: it has 1 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quoted cell"),
        ("a.csv", "text,Text\na,b\n", 'two columns are named "text"'),
        ("a.csv", "text\nПривет мир\n".encode("cp1251"), "line 2: it is not valid UTF-8"),
        ("a.jsonl", b'{"id": "0", "text": "It\xd5s"}\n', "line 1: it is not valid UTF-8.*iconv"),
        ("a.csv", b"PK\x03\x04rest", "workbook"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.jsonl.gz", gzip.compress(LONG)[:-900], r"line \d+: the file is cut off"),
        ("a.jsonl.zst", zstd(LONG)[:-900], "cut off"),
        ("a.parquet", b"PAR1 and no more", "cut off, damaged or not Parquet"),
        ("a.docx", "text", "does not tell its format"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_the_place_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_bad_rows_are_skipped_on_request_but_a_cut_off_archive_never(read):
    bad = []
    assert read("a.jsonl", '{"text": "a"\n{"text": "b"}\n', skip=bad.append) == [{"text": "b"}]
    assert read("a.csv", 'id,text\n1,"a\n2,b\n', skip=bad.append) == [{"id": "2", "text": "b"}]
    assert [row.line for row in bad] == [1, 2]
    with pytest.raises(InputError, match="cut off"):
        read("a.jsonl.gz", gzip.compress(LONG)[:-900], skip=bad.append)


def test_fields_are_found_in_any_case_and_inside_objects():
    assert look_up({"Meta": {"Set": "web"}}, "meta.set") == "web"
    with pytest.raises(KeyError):
        look_up({"meta": "web"}, "meta.set")


@pytest.mark.parametrize(
    "rows",
    [
        [["type", "genre", "text"], ["blog", "food", "One."], ["article", "story", "content"]],
        [["type", "prose"], ["article", "First one."], ["blog", "Second one."]],
        [["text"], ["red, green"], ["news, story"]],
        [["text"], ["red;green"]],
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(tmp_path, rows):
    (tmp_path / "a.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    found = read_records(tmp_path / "a.csv", ["text", "content", "article", "story"])
    assert [record.fields for record in found] == [
        dict(zip(rows[0], row, strict=True)) for row in rows[1:]
    ]


@pytest.mark.parametrize("title", ["Text\n", "Text,,\n", "Author,Jane,Doe\n", "Text,2024\n\n"])
def test_a_title_is_not_taken_for_the_header_and_is_named(read, title, capsys):
    assert read("a.csv", f"{title}id,lang,text\n1,en,a\n") == [
        {"id": "1", "lang": "en", "text": "a"}
    ]
    assert "the lines above it are not read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("title", "header", "rows"),
    [
        ("Dataset,Reviews\nAuthor,Ann", "text,label", ["good film,pos", "bad film,neg"]),
        ("Dataset,Reviews", "text,star rating", ["good,5", "bad,1"]),
        ("Film reviews,Second draft", "written by,text", ["Ann,good film", "Bo,bad film"]),
    ],
)
def test_a_title_may_be_as_wide_as_the_table(read, title, header, rows):
    found = read("a.csv", "\n".join([title, header, *rows]))
    assert found == list(csv.DictReader([header, *rows]))


def test_below_a_title_a_row_of_data_is_not_taken_for_the_header_either(tmp_path):
    (tmp_path / "a.csv").write_text("Author,Ann\n\ntext,tag\nstory,text\nred,blue\n")
    found = read_records(tmp_path / "a.csv", ["text", "story"])
    assert [record.fields["text"] for record in found] == ["story", "red"]


def test_two_lines_that_could_be_the_header_are_both_named(read):
    with pytest.raises(InputError, match="line 1: either this line or line 2 could be the header"):
        read("a.csv", "kind,said\ntext,First one\nimage,Second one\n")


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("median,3,\nmean,4,", 2),
        ("median,3,\nmean,3,", 2),
        ("low,0,0.1\nhigh,0,0.9\nmean,0,0.7", 3),
        ("a,3,\nb,5,\nTotal,7,", 3),
        ("a,3,\nb,5,\nmean,4,", 2),
        ("a,1,1\nb,1,2\nc,2,2\nAverage,1.33,1.7", 3),
        ("a,3,10%\nb,5,50%\nTotal,8,35%", 2),
        ("a,x,\nb,y,\nTotal,2,", 2),
        ("a,3,\nb,5,\nSum,=SUM(B2:B3),", 2),
        ("a,3,\nb,5,\nTotal,,", 2),
    ],
)
def test_a_last_row_is_a_total_only_if_it_adds_up(read, rows, kept):
    assert len(read("a.csv", f"text,n,share\n{rows}\n")) == kept


def test_a_last_row_of_totals_is_named_and_left_out(read, capsys):
    rows = read("a.csv", 'text,words\nTotal,1\nred,"1,001"\nTotal,"1,002"\n')
    assert [row["text"] for row in rows] == ["Total", "red"]
    assert "line 4 is a row of totals" in capsys.readouterr().err


@given(st.lists(st.text('ab ",', min_size=1), min_size=1, max_size=6), st.integers(0, 6))
def test_a_tsv_with_no_quoting_keeps_its_rows_and_its_quotes(tmp_path_factory, texts, place):
    # With a text such as "a""b" alone, a file could as well have come from a writer of quotes.
    texts = [text for text in texts if '""' not in text]
    texts.insert(place, 'He said "stop" twice')
    path = tmp_path_factory.mktemp("files") / "a.tsv"
    path.write_text("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert [record.fields["text"] for record in read_records(path, ["text"])] == texts


def test_a_quote_that_spans_whole_rows_of_a_tsv_merges_none(read):
    lines = ['"We shall fight, he began.', "Second.", 'And never surrender."', "Fourth."]
    named = "id\ttext\n" + "".join(f"x\t{line}\n" for line in lines)
    with pytest.raises(InputError, match=r"line 2: its quotes may enclose cells.*\.unquoted\.tsv"):
        read("b.tsv", named)
    assert [len(read(f"b.{way}.tsv", named)) for way in ("quoted", "unquoted")] == [2, 4]


def test_a_tsv_that_both_doubles_its_quotes_and_leaves_some_bare_is_refused(read):
    with pytest.raises(InputError, match="line 3: its quotes may enclose cells"):
        read("a.tsv", 'id\ttext\n1\t"a ""b"""\n2\t5" disk\n')


LEGACY = {
    "cp1250": "Včera ve městě silně pršelo.",
    "cp1251": "Вчера в городе шёл дождь.",
    "cp1252": "José didn\u2019t like the crème brûlée.",
    "cp1254": "Dün şehirde şiddetli yağmur yağdı.",
    "mac_roman": "José didn\u2019t like the crème brûlée.",
    "shift_jis": "昨日は雨が降りました。",
    "utf-16-le": "Plain words only.",
    "utf-16-be": "Вчера в городе шёл дождь.",
}


@pytest.mark.parametrize("encoding", LEGACY)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.tsv", "a.txt"])
def test_another_encoding_is_refused_until_it_is_named(read, name, encoding):
    rows = [{"id": str(number), "text": LEGACY[encoding]} for number in range(5)]
    text = {"a.json": json.dumps(rows, indent=1, ensure_ascii=False), "a.jsonl": jsonl(rows)}
    text |= {"a.csv": table(",", rows), "a.tsv": table("\t", rows)}
    text = text.get(name, f"{LEGACY[encoding]}\n" * 5)
    for skip in (None, lambda row: None):
        with pytest.raises(InputError, match=r"line \d: it is not valid UTF-8.*--encoding NAME"):
            read(name, text.encode(encoding), skip=skip, encoding=Encoding(None, "--encoding "))
    assert read(name, text.encode(encoding), encoding=Encoding(encoding)) == read(name, text)


def test_a_named_encoding_garbles_no_unicode_file_beside_its_own(read):
    czech = Encoding("cp1250", "--encoding ")
    for marked in ("utf-8-sig", "utf-16"):
        assert read("a.jsonl", jsonl().encode(marked), encoding=czech) == ROWS
    with pytest.raises(InputError, match=r"is UTF-8, and not cp1250\. Remove --encoding cp1250"):
        read("a.jsonl", jsonl(), encoding=czech)


def test_one_damaged_line_garbles_no_other(read):
    rows, bad = [{"text": "plain " * 20_000}, {"text": "€5 at the café"}], []
    content = b'{"text": "\xff"}\n' + jsonl(rows).encode()
    assert read("a.jsonl", content, skip=bad.append) == rows
    assert [row.line for row in bad] == [1]


def test_compression_is_told_by_the_content_and_zstd_may_have_a_long_window(read):
    # One frame with a window of 2 GiB, as `zstd --long=31` writes to a pipe, and one raw block.
    data = jsonl().encode()
    frame = b"\x28\xb5\x2f\xfd\x00\xa8" + (len(data) << 3 | 1).to_bytes(3, "little") + data
    skippable = b"\x50\x2a\x4d\x18\x00\x00\x00\x00"
    assert read("a.jsonl.zst", skippable + frame) == read("unpacked.jsonl.gz", data) == ROWS


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow(read, tmp_path, writer):
    rows = pa.Table.from_pylist(ROWS * 100)
    with writer(tmp_path / "a.arrow", rows.schema) as file:
        file.write_table(rows)
    whole = (tmp_path / "a.arrow").read_bytes()
    assert read("a.arrow", whole) == ROWS * 100
    with pytest.raises(InputError, match="cut off, damaged or not Arrow"):
        read("a.arrow", whole[:-100])


@given(st.lists(st.text(), max_size=12), st.lists(st.integers(-(10**9), 10**9), max_size=30))
def test_a_list_in_a_cell_reads_back_however_it_was_written(texts, numbers):
    arrays = {"text": np.array(texts, object), "start": np.array(numbers, np.int32)}
    both = {"text": texts, "start": numbers}
    for cell in (json.dumps(both), str(both), str(arrays)):
        assert parse_cell(cell) == both
    assert [parse_cell(str(array)) for array in arrays.values()] == [texts, numbers]


@pytest.mark.parametrize("cell", ["[citation needed]", "[1] Smith", str(np.arange(2000)), "plain"])
def test_other_cells_are_no_list(cell):
    assert parse_cell(cell) is None
