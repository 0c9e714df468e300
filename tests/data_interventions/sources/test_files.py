import os

import pytest

from data_interventions.config import Source
from data_interventions.sources import files
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint
from shadows_core.errors import InputError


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
    monkeypatch.setattr(files, "SETTLED_SECONDS", -1)
    path, finder = write_jsonl(tmp_path / "a.jsonl", ["a"]), Files(tmp_path, tmp_path / "cache")
    before, status = content_fingerprint(Source(paths=("a.jsonl",)), finder, "source"), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(files, "file_fingerprint", None)  # an unchanged file is not read again
        assert content_fingerprint(Source(paths=("a.jsonl",)), finder, "source") == before
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        write_jsonl(path, ["b"])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content_fingerprint(Source(paths=("a.jsonl",)), finder, "source") != before
