import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_interventions.config import Source
from data_interventions.sources import builtin, files
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint, list_parts
from shadows_core.errors import InputError


def read(path, **settings):
    reader = DocumentReader(Source(**settings), "source")
    return [document for _, document in reader.read_file(path)], reader.dropped


def test_text_and_domain_are_detected_and_other_fields_kept(tmp_path, write_jsonl):
    rows = [{"Content": "a", "id": 1}, {"Content": "b", "meta": {"pile_set_name": "web"}}]
    (first, second), _ = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (first.text, first.domain, first.fields) == ("a", "", {"id": 1})
    assert (second.text, second.domain) == ("b", "web")


def test_a_file_or_folder_can_name_the_domain(tmp_path, write_jsonl):
    path = write_jsonl(tmp_path / "web" / "blogs.v2.jsonl", ["a"])
    assert read(path, domain_field="_file")[0][0].domain == "blogs"
    assert read(path, domain_field="_folder")[0][0].domain == "web"


def test_empty_texts_are_dropped_and_counted(tmp_path, write_jsonl):
    rows = [{"text": text} for text in (None, "", " \n", float("nan"), "NA", "null")]
    documents, dropped = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert ([d.text for d in documents], dropped) == (["NA", "null"], {"empty": 4})


def test_a_missing_field_names_the_line_and_the_remedy(tmp_path, write_jsonl):
    path = write_jsonl(tmp_path / "a.jsonl", ["a", {"id": "1", "prose": "longer"}, {"text": [1]}])
    found = r'a.jsonl line 2: no field "text" \(found: id, prose\). Set source.text_field=prose'
    with pytest.raises(InputError, match=found):
        read(path)
    with pytest.raises(InputError, match=r'line 1: no field "kind".*source.domain_field='):
        read(path, domain_field="kind")
    assert read(path, skip_bad_rows=True)[1] == {"bad_row": 2}


def test_folders_and_globs_give_each_file_once_in_order(tmp_path, write_jsonl):
    names = [
        "b/2.jsonl",
        "b/c/1.jsonl",
        "a [1].jsonl",
        "b/.hidden/x.jsonl",
        "b/README.md",
        "b/x.png",
    ]
    for name in names:
        write_jsonl(tmp_path / name, ["a"])
    found = Files(tmp_path).find(["b", "a [1].jsonl", "**/*.jsonl"], "source.paths")
    assert found == [tmp_path / name for name in names[:3]]
    with pytest.raises(
        InputError, match=r'source.paths: no file matches b/2.json\. Did you mean "2'
    ):
        Files(tmp_path).find(["b/2.json"], "source.paths")


def test_an_edit_is_noticed_even_with_the_old_size_and_date(tmp_path, write_jsonl, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_SECONDS", -1)
    path, finder = write_jsonl(tmp_path / "a.jsonl", ["a"]), Files(tmp_path, tmp_path / "cache")
    before, status = content_fingerprint(Source(paths=("a.jsonl",)), finder, "source"), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(files, "file_fingerprint", None)  # an unchanged file is not read again
        assert content_fingerprint(Source(paths=("a.jsonl",)), finder, "source") == before
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        write_jsonl(path, ["b"])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content_fingerprint(Source(paths=("a.jsonl",)), finder, "source") != before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source(kind="files"), "source.paths is empty"),
        (Source(kind="sotu", paths=("a.jsonl",)), "would not be read. Add source=files"),
        (Source(kind="hub"), "source.name is not set"),
        (Source(name="someone/texts", revision="main"), "source.revision must pin"),
    ],
)
def test_a_source_that_cannot_be_read_as_meant_is_refused(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        content_fingerprint(source, Files(tmp_path), "source")


def test_datasets_loaders_give_the_pool_of_the_plain_files(make_bench, make_texts, tmp_path):
    rows = [{"text": text, "domain": "ab"[n % 2]} for n, text in enumerate(make_texts(120))]
    (tmp_path / "set").mkdir()
    for number, some in enumerate((rows[:70], rows[70:])):
        pq.write_table(pa.Table.from_pylist(some), tmp_path / "set" / f"train-{number}.parquet")
        lines = "".join(json.dumps(row) + "\n" for row in some)
        (tmp_path / f"{number}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    expected = make_bench(paths=("set",)).pool.identity

    assert len(list_parts(Source(name="set"), Files(tmp_path), "source", 1e9)) == 2
    assert make_bench(name="set").pool.identity == expected
    assert make_bench(name="json", paths=("*.gz",)).pool.identity == expected
    assert (
        make_bench(name="set", max_records=90).pool.manifest["sources"]["source"]["records"] == 90
    )
    with pytest.raises(InputError, match=r"`datasets` could not read .*split"):
        make_bench(name="set", split="tset")


def test_the_built_in_speeches_are_read_whole_with_their_eras():
    paths = builtin.sotu_files()
    first, last = builtin.sotu_records([paths[0], paths[-1]])
    assert len(paths) == 249
    assert first.fields["text"] == paths[0].read_text(encoding="utf-8").strip()
    assert (first.fields["domain"], last.fields["domain"]) == ("1790-1860", "1969-")
