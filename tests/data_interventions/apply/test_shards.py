"""What is read and written, and what is never touched."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from pipeline.api.apply import apply
from shadows_core.errors import InputError

LINES = [
    b'{"text":"kept \\u00e9", "quality": 1.50,"big":123456789012345678901234567890}\r\n',
    b'{"text": "dropped", "quality": 0}\r',
    b'{"text": "", "quality": 2}\n',
    b"\n",
    b'{"quality": 2, "x": NaN, "text": "half a pair \\ud83d"}\n',
    b'{"text": " ", "quality": 2}\n',
    '{ "text": "last \u2028 é", "quality": 1e0 }'.encode(),
]
KEPT = LINES[0] + LINES[4] + LINES[6] + b"\n"


@pytest.fixture(scope="module")
def good(sample, frozen):
    return frozen(sample, {"op": "filter", "field": "quality", "min": 1})


@pytest.fixture
def corpus(tmp_path):
    for name in ("web/a.jsonl", "web/deep/a.jsonl", "books/a.jsonl"):
        (path := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(LINES))
    return tmp_path / "corpus"


def test_lines_stay_byte_for_byte_under_any_compression(good, applied, tmp_path):
    unpack = {"gz": gzip.decompress, "bz2": bz2.decompress, "xz": lzma.decompress}
    unpack["zst"] = lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
    for suffix in unpack:
        with xopen(tmp_path / f"a.json.{suffix}", "wb", threads=0) as file:
            file.write(b"\xef\xbb\xbf" + b"".join(LINES))
    (tmp_path / "none.jsonl").write_bytes(LINES[1])
    result = applied(good, tmp_path)
    assert {name: unpack[name[7:]](data) for name, data in result.files.items()} == {
        f"a.json.{suffix}": KEPT for suffix in unpack
    }
    assert result.files["a.json.gz"][3:8] == bytes(5)  # no name, and no time
    assert (result.rows[""].read, result.rows[""].no_text, result.rows[""].written) == (25, 8, 12)


def test_tables_keep_their_schema_values_and_compression(good, applied, tmp_path):
    columns = {
        "text": pa.array(["a", "b", None, "c"], pa.large_string()),
        "quality": pa.array([1, 0, 1, 2], pa.float32()),
        "when": pa.array([1, 2, 3, None], pa.timestamp("ns", "UTC")),
        "tags": pa.array([[{"n": 1}], [], None, [None]]),
        "kind": pa.array(["x", "y", "x", "x"]).dictionary_encode(),
    }
    pq.write_table(
        pa.table(columns, metadata={"by": "me"}), tmp_path / "a.parquet", compression="zstd"
    )
    table = pq.read_table(tmp_path / "a.parquet")
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    (tmp_path / "a.csv").write_bytes(b'text;quality\r\n"a\r\nb";1\r\nc;0\r\nd;2\r\n')
    out = applied(good, tmp_path).out
    for written in (
        pq.read_table(out / "a.parquet"),
        pa.ipc.open_stream(out / "a.arrow").read_all(),
    ):
        assert written.schema.equals(table.schema, check_metadata=True)
        assert (
            written.equals(table.take([0, 3]))
            or written.to_pylist() == table.take([0, 3]).to_pylist()
        )
    assert pq.read_metadata(out / "a.parquet").row_group(0).column(0).compression == "ZSTD"
    assert (out / "a.csv").read_bytes() == b'text;quality\r\n"a\r\nb";1\r\nd;2\r\n'


def test_a_text_file_stays_as_it_is_and_is_never_doubled(sample, frozen, applied, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"One.\r\n\r\nTwo.")
    assert applied(frozen(sample), tmp_path).files == {"a.txt": b"One.\r\n\r\nTwo."}
    with pytest.raises(InputError, match=r"a\.txt can hold only one"):
        applied(frozen(sample, {"op": "repeat", "times": 2}), tmp_path)


def test_a_files_first_record_names_the_field_of_its_text(good, applied, write_jsonl, tmp_path):
    """A stray record that begins a batch must not make all others of that batch look empty."""
    source = replace(good.recipe.source, skip_bad_rows=True)
    (path := tmp_path / "recipe.json").write_text(replace(good.recipe, source=source).text)
    texts = [{"text": "a" * 2**20}, {"body": "b"}, {"text": "c"}]
    file = write_jsonl(tmp_path / "a.jsonl", [one | {"quality": 1} for one in texts])
    records = applied(SimpleNamespace(path=path), file).records
    assert [record["text"][0] for record in records] == ["a", "c"]


def test_columns_of_views_stay_such_and_hold_no_dropped_text(good, applied, tmp_path):
    view = pa.string_view()
    nested = pa.large_list(pa.struct({"url": view, "raw": pa.binary_view()}))
    schema = pa.schema({"text": view, "quality": pa.int8(), "links": nested})
    rows = [
        {"text": word * 9, "quality": n, "links": [{"url": word * 9, "raw": b"1"}]}
        for n, word in enumerate(["dropped", "kept"])
    ]
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table.select([0, 1]), tmp_path / "a.parquet")
    with pa.ipc.new_file(tmp_path / "a.arrow", schema) as file:
        file.write_table(table)
    result = applied(good, tmp_path)
    assert pa.ipc.open_file(result.out / "a.arrow").read_all().equals(table[1:])
    assert pq.read_table(result.out / "a.parquet").equals(table.select([0, 1])[1:])
    assert b"dropped" not in result.files["a.arrow"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", LINES[0] + b"{oops\n", "line 2: it is not valid JSON"),
        ("a.jsonl", b'{"words": "a", "quality": 1}', 'line 1: no field "text"'),
        ("a.json", b'[{"text": "a"}]', "one record a line"),
        ("a.jsonl", LINES[0].decode().encode("utf-16"), "Save it as UTF-8"),
        ("a.jsonl.gz", gzip.compress(LINES[0] * 99)[:-9], "cut off or damaged"),
        ("a.parquet", b"PAR1", "cut off or damaged"),
    ],
)
def test_a_bad_shard_is_named_and_leaves_no_file(good, applied, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        applied(good, tmp_path / name, out=tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".shadows"]


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        (["web"], ["a.jsonl", "deep/a.jsonl"]),
        (["*/a.jsonl"], ["books/a.jsonl", "web/a.jsonl"]),
        (["web/a.jsonl", "web/../books/a.jsonl", "books"], ["books/a.jsonl", "web/a.jsonl"]),
    ],
)
def test_shards_keep_their_relative_names(good, applied, corpus, monkeypatch, sources, names):
    monkeypatch.chdir(corpus)
    result = applied(good, *sources)
    assert result.files == dict.fromkeys(names, KEPT)
    suffixes = {path.suffix for path in (result.out / ".shadows").rglob("*")}
    assert suffixes == {""}


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("corpus", "corpus"),
        ("corpus", "corpus/kept"),
        ("corpus/web", "corpus"),
        ("corpus/web", "elsewhere/../corpus/web/kept"),
        ("corpus/web", "link/kept"),
        ("link", "corpus/web/kept"),
        ("elsewhere", "corpus/books/kept"),
        ("corpus/*/a.jsonl", "corpus/kept"),
        ("corpus/**/*.jsonl", "corpus/web/deep/kept"),
    ],
)
def test_it_never_writes_over_or_into_its_input(good, corpus, tmp_path, monkeypatch, source, out):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(corpus / "web")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/books").symlink_to(corpus / "books")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="the input"):
        apply(good.path, source, out=out)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_folder_beside_the_files_will_do(good, applied, corpus):
    assert applied(good, corpus / "web/*.jsonl", out=corpus / "web/kept").files == {"a.jsonl": KEPT}


def test_an_out_that_holds_anything_else_is_refused(good, sample, frozen, applied, corpus):
    first = applied(good, corpus)
    with pytest.raises(InputError, match="another recipe"):
        applied(frozen(sample), corpus, out=first.out)
    with pytest.raises(InputError, match="other inputs"):
        applied(good, corpus / "web", out=first.out)
    (first.out / "web/a.jsonl").unlink()
    assert applied(good, corpus, out=first.out).files == first.files
    edited = first.out / ".shadows/recipe"
    edited.write_text(good.recipe.text.replace('"min": 1', '"min": 2'))
    with pytest.raises(InputError, match="another recipe"):
        apply(edited, corpus, out=first.out)
    edited.write_text(good.recipe.text)
    shutil.rmtree(first.out / "web")
    (first.out / "web").symlink_to(corpus / "web")
    with pytest.raises(InputError, match=r"other files, such as web\."):
        applied(good, corpus, out=first.out)
    (first.out / "web").unlink()
    (first.out / "notes.txt").touch()
    with pytest.raises(InputError, match=r"other files, such as notes\.txt"):
        applied(good, corpus, out=first.out)
    (corpus / "books/a.jsonl").write_bytes(LINES[0])
    with pytest.raises(InputError, match=r"changed, such as .*books/a\.jsonl"):
        applied(good, corpus, out=first.out)


def test_after_a_kill_it_goes_on_to_the_same_bytes(sample, frozen, applied, make_texts, tmp_path):
    texts = make_texts(300)
    for number in range(60):
        rows = ({"text": f"{t} {number % 40}", "quality": n % 3} for n, t in enumerate(texts))
        (tmp_path / "in").mkdir(exist_ok=True)
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / f"in/{number:02d}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))
    made = frozen(sample, {"op": "dedup"}, {"op": "filter", "field": "quality", "min": 1})
    whole, out = applied(made, tmp_path / "in", tasks=1), tmp_path / "out"
    command = [sys.executable, "-m", "pipeline", "apply", made.path, tmp_path / "in", "--out", out]
    with subprocess.Popen(
        [*command, "--tasks", "4"], env=os.environ | {"OMP_NUM_THREADS": "2"}
    ) as run:
        while not list(out.glob("*.gz")):
            assert run.poll() is None
            time.sleep(0.002)
        workers = psutil.Process(run.pid).children()
        run.send_signal(signal.SIGKILL)
    for _ in range(600):
        if not (workers := [w for w in workers if w.is_running() and w.status() != "zombie"]):
            break
        time.sleep(0.05)
    early = {path.name: path.read_bytes() for path in out.glob("*.gz")}
    assert not workers and len(early) < len(whole.files) == 40
    assert early.items() <= whole.files.items()
    again = applied(made, tmp_path / "in", out=out, tasks=7)
    assert (again.files, again.rows.keys()) == (whole.files, whole.rows.keys())
    assert (again.rows[""].written, again.rows[""].duplicates) == (40 * 200, 20 * 300)


@pytest.mark.xdist_group("s3")
def test_a_bucket_gives_what_a_folder_gives(sample, frozen, applied, corpus, s3, bucket):
    for path in corpus.rglob("*.jsonl"):
        s3.pipe(f"{bucket}/web/{path.relative_to(corpus)}", path.read_bytes())
    made = frozen(sample, {"op": "dedup", "method": "near", "threshold": 1.0})
    for out in ("web/kept", "web/", ""):
        with pytest.raises(InputError, match="the input"):
            apply(made.path, f"{bucket}/web", out=f"{bucket}/{out}")
    apply(made.path, f"{bucket}/web", out=f"{bucket}/web2", tasks=2)
    names = [name.split("/", 2)[2] for name in s3.find(f"{bucket}/web2")]
    found = {name: s3.cat(f"{bucket}/web2/{name}") for name in names if name[0] != "."}
    assert found == applied(made, corpus).files and list(found) == ["books/a.jsonl"]
