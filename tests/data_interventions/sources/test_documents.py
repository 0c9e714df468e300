import pytest

from data_interventions.config import Source
from data_interventions.sources.documents import DocumentReader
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
