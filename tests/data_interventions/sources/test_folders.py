from pathlib import Path

import pytest

from data_interventions.config import Source
from data_interventions.describe import describe
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.files import Files
from data_interventions.sources.folders import file_names
from data_interventions.sources.parts import list_parts
from shadows_core.errors import InputError


def documents(root, **settings):
    source = Source(**settings)
    parts = list_parts(source, Files(root), "source", 1)
    return [found for part in parts for found, _ in part.read(DocumentReader(source, "source"))]


@pytest.mark.parametrize(
    ("data", "left_out"),
    [
        (["a.jsonl"], ["b.jsonl.1", "part-0001.gz", "dataset_info.json", "README.md"]),
        (["a.txt", "state.txt"], ["LICENSE.txt", "README.md", "metadata.csv"]),
        (["README.md", "guide.md"], ["logo.png"]),
        (["metadata.jsonl"], ["1.png"]),
    ],
)
def test_what_a_folder_holds_beside_its_data_is_counted_and_named(tmp_path, capsys, data, left_out):
    for name in data + left_out:
        (tmp_path / name).write_text("x")
    (tmp_path / "gone.lock").symlink_to("nowhere")
    assert [path.name for path in Files(tmp_path).find([str(tmp_path)], "source.paths")] == data
    said = capsys.readouterr().err
    assert f"{len(left_out) + 1} of {len(data + left_out) + 1} files were left out" in said
    assert all(name in said for name in [*left_out, "gone.lock"])

    (tmp_path / "shard.jsonl").symlink_to("unmounted")
    with pytest.raises(InputError, match=r"shard\.jsonl links to a file that is not there"):
        Files(tmp_path).find([str(tmp_path)], "source.paths")


def test_what_datasets_saves_is_read_without_its_metadata_caches_or_other_splits(tmp_path):
    from datasets import Dataset, DatasetDict, load_from_disk

    texts = [f"text {number}" for number in range(7)]
    splits = DatasetDict(
        train=Dataset.from_dict({"text": texts}), test=Dataset.from_dict({"text": ["secret"]})
    )
    splits.save_to_disk(tmp_path / "set", num_shards={"train": 2, "test": 1})
    load_from_disk(tmp_path / "set" / "train").map(lambda row: {"text": "cached"})
    assert list(tmp_path.glob("set/train/cache-*.arrow"))
    for settings in ({"paths": ("set/train",)}, {"paths": ("set/train/*",)}, {"name": "set"}):
        assert [document.text for document in documents(tmp_path, **settings)] == texts
    with pytest.raises(InputError, match=r"splits test, train.*set/train"):
        documents(tmp_path, paths=("set",))
    next(tmp_path.glob("set/train/data-00001*")).unlink()
    with pytest.raises(InputError, match="is missing from its data set"):
        documents(tmp_path, paths=("set/train",))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("web.v1.jsonl web.v2.jsonl.gz code.v1.csv", "web.v1 web.v2 code"),
        ("c4.00000-of-00002.json.gz c4.00001-of-00002.json.gz", "c4 c4"),
        ("wiki.en.000.jsonl wiki.en.001.jsonl wiki.de.000.jsonl", "wiki.en wiki.en wiki.de"),
        ("news.2019.jsonl news.2020.jsonl", "news.2019 news.2020"),
        ("web.1899.jsonl web.1900.jsonl", "web web"),
    ],
)
def test_files_share_a_name_only_if_they_are_shards(files, names):
    assert list(file_names(map(Path, files.split())).values()) == names.split()


def test_two_versions_are_two_domains_in_a_pool_and_in_a_description(tmp_path, write_jsonl):
    paths = [write_jsonl(tmp_path / f"web.v{n}.jsonl", ["text"]) for n in (1, 2)]
    found = documents(tmp_path, paths=("*.jsonl",), domain_field="_file")
    assert [document.domain for document in found] == ["web.v1", "web.v2"]
    assert describe(paths, Source(domain_field="_file"))["domains"] == {
        "web.v1": 0.5,
        "web.v2": 0.5,
    }


def test_a_long_field_is_not_stored_with_each_piece_of_a_long_text(tmp_path, write_jsonl, capsys):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "a" * 2**21, "html": "b" * 2**21, "id": 1}])
    assert documents(tmp_path, paths=("a.jsonl",))[0].fields == {"id": 1}
    said = capsys.readouterr().err
    assert '"html" is too long' in said
    assert 'the text is the field "text"' in said and "html, id" in said
