import gzip

import numpy as np
import pytest

from data_interventions.config import Source
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint, list_parts
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source(kind="files"), "source.paths is empty"),
        (Source(name="json", paths=("a.jsonl",), revision="v1"), "source.revision does nothing"),
        (Source(kind="hub"), "source.name is not set"),
        (Source(name="someone/texts", revision="main"), "source.revision must pin"),
    ],
)
def test_a_source_that_cannot_be_read_as_meant_is_refused(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        content_fingerprint(source, Files(tmp_path), "source")


def as_released(*paths):
    """The fingerprint that stored specs have."""
    return fingerprint([[path.parts[-2:] for path in paths], list(map(file_fingerprint, paths))])


def of(source, root):
    return content_fingerprint(source, Files(root, root / "cache"), "source")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.jsonl", {}),
        ("data/a.jsonl", {}),
        ("a.jsonl", {"name": "json"}),
        ("a.npy", {"kind": "tokens"}),
    ],
)
def test_a_renamed_study_keeps_the_fingerprints_that_it_stored(
    tmp_path, write_jsonl, name, settings
):
    stored = as_released(write_jsonl(tmp_path / "first" / name, ["one"]))
    source = Source(paths=(name,), **settings)
    assert of(source, tmp_path / "first") == stored
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert of(source, moved) == stored
    write_jsonl(moved / name, ["two"])
    assert of(source, moved) != stored


def test_a_renamed_study_keeps_its_shards_and_its_domains(tmp_path, write_jsonl):
    source = Source(paths=("a.jsonl",), domain_field="_folder")

    def read(root):
        (part,) = list_parts(source, Files(root, root / "cache"), "source", 1e6)
        return part.fingerprint, [d.domain for d, _ in part.read(DocumentReader(source, ""))]

    before = read(write_jsonl(tmp_path / "first/a.jsonl", ["one"]).parent)
    assert read((tmp_path / "first").rename(tmp_path / "second")) == before
    assert before[1] == ["first"]


def test_olmo_s_bounds_outdate_no_stored_spec_until_they_change(tmp_path):
    np.arange(9, dtype="<u2").tofile(tmp_path / "a.npy")
    source, bounds = Source(kind="tokens", paths=("a.npy",)), tmp_path / "a.csv.gz"
    bounds.write_bytes(gzip.compress(b"0,4\n4,9\n"))
    seen = [of(source, tmp_path)]
    assert seen == [as_released(tmp_path / "a.npy")]
    bounds.write_bytes(gzip.compress(b"0,5\n5,9\n"))
    seen.append(of(source, tmp_path))
    bounds.unlink()
    assert len({*seen, of(source, tmp_path)}) == 3
