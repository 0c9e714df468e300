import base64
import csv
import io
import json
import math

import fsspec
import pytest
from PIL import Image

from data_interventions.instructions.config import HubData, InstructionsConfig
from data_interventions.instructions.sources import Reader
from data_interventions.sources.files import Files
from shadows_core.errors import InputError


def llava(image, request="a"):
    turns = [{"from": "human", "value": request}, {"from": "gpt", "value": "b"}]
    return {"image": image, "conversations": turns}


def test_a_spreadsheet_gives_the_examples_of_json(build, write, tmp_path):
    records = [
        {"instruction": f'Say "é", {n}\ntimes', "input": "", "output": "007"} for n in (1, 2)
    ]
    with (tmp_path / "a.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([records[0], *(r.values() for r in records)])
    test = (write("t.jsonl", [llava(None)]),)
    stores = [build(train=(name,), test=test)[0] for name in ("a.csv", write("a.jsonl", records))]
    assert stores[0].content == stores[1].content


def test_a_url_gives_the_examples_and_the_images_of_the_file(build, write, tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    files = {"train": write("a.jsonl", [llava("a.png")]), "test": write("t.jsonl", [llava(None)])}
    top = f"memory://{tmp_path.name}"
    for name in (*files.values(), "a.png"):
        fsspec.filesystem("memory").pipe(f"{top}/{name}", (tmp_path / name).read_bytes())
    here = build((8, 4), **{split: (name,) for split, name in files.items()})[0]
    (tmp_path / "a.png").unlink()
    there = build((8, 4), **{split: (f"{top}/{name}",) for split, name in files.items()})[0]
    assert there.content == here.content


def test_a_data_set_is_read_through_datasets_and_kept(build, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    (tmp_path / "set").mkdir()
    records = [llava(None, f"Ask {n}.") for n in range(3)]
    files = {"train": (write("set/train.jsonl", records),)}
    files["test"] = (write("set/test.jsonl", [llava(None)]),)
    hub = HubData("set", test_split="test")
    assert build(hub=hub)[0].content == build(**files)[0].content
    monkeypatch.setattr("datasets.load_dataset", None)
    assert len(build(hub=hub)[0].index) == 3


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (llava("gone.png"), ["gone.png", "does not exist"]),
        (llava("broken.png"), ["broken.png", "cannot be read"]),
        (llava("https://example.invalid/a.png"), ["address"]),
        (llava(None, "<image>\nWhat is it?"), ["place for an image", "fields.image"]),
        (llava("", "What is it?\n<image>"), ["place for an image"]),
        (llava(["a.png", "b.png"]), ["2 images"]),
        ({"prompt": "a", "reply": "b"}, ["no response", "reply", "fields.response"]),
        ({"prompt": {"a": 1}, "response": "b"}, ["dict"]),
        ({"messages": [{"role": "tool", "content": "a"}]}, ['"tool"']),
        ({"messages": "hello"}, ["no list"]),
    ],
)
def test_a_bad_record_is_named_or_else_counted(build_on, tmp_path, record, words):
    Image.effect_noise((30, 30), 9).save(content := io.BytesIO(), "PNG")
    (tmp_path / "broken.png").write_bytes(content.getvalue()[:200])
    records = [{"prompt": "p", "response": "r"}, record]
    with pytest.raises(InputError, match=r"a\.jsonl line 2") as refusal:
        build_on(records, (4, 1))
    assert all(word in str(refusal.value) for word in words)
    assert build_on(records, (4, 1), skip_bad_rows=True)[1].counts["train", "bad row"] == 1


def test_an_empty_file_is_refused_even_among_others(build, write):
    with pytest.raises(InputError, match=r"b\.jsonl has no records"):
        build(train=(write("a.jsonl", [llava(None)]), write("b.jsonl", [])))


def test_images_are_never_dropped_in_silence(build, write):
    with pytest.raises(InputError, match=r"tuning\.vision\.enabled"):
        build(train=(write("a.jsonl", [llava("a.png")]),), skip_bad_rows=True)


def test_an_image_may_be_inline_and_an_edited_file_is_noticed(write, tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "a.png")
    uri = "data:image/png;base64," + base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": uri}}, {"text": "a"}]
    inline = [{"role": "user", "content": content}, {"role": "assistant", "content": "b"}]
    train = (write("a.jsonl", [llava("a.png"), {"messages": inline}]),)
    reader = Reader(InstructionsConfig(train=train), Files(tmp_path), 2)
    assert [example.image for example in reader.examples("train")] == [b"\xff" * 12] * 2
    before = reader.fingerprint()
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    assert reader.fingerprint() != before


def test_a_missing_response_is_counted_however_it_is_written(build_on):
    records = [{"prompt": "p", "response": value} for value in ("r", "", None, math.nan)]
    later = [{"from": "human", "value": "And?"}, {"from": "gpt", "value": ""}]
    records.append({"conversations": llava(None)["conversations"] + later})
    counts = build_on(records)[1].counts
    assert (counts["train", "kept"], counts["train", "empty prompt or response"]) == (1, 4)


def test_a_named_field_that_no_record_has_is_refused_and_null_reads_none(build_on, parts):
    records = [{"prompt": "p", "passage": "x", "response": "r", "image": "logo.png"}]
    with pytest.raises(InputError, match=r'fields\.input: no record has "pasage".*"passage"'):
        build_on(records, fields={"input": "pasage", "image": None})
    store, _ = build_on(records, fields={"input": "passage", "image": None})
    assert parts(store, 0)[0] == "Q: p\nx\nA:"


def test_records_are_told_apart_in_one_line_and_in_files_of_one_name(write, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([llava(None), llava(None), llava("gone.png")]))
    train = (write("a.jsonl", [llava(None)]), "a.json")
    examples = Reader(InstructionsConfig(train=train), Files(tmp_path), 2).examples("train")
    assert len({next(examples).id for _ in range(3)}) == 3
    with pytest.raises(InputError, match=r"a\.json line 1, record 3: its image"):
        next(examples)


def test_a_renamed_file_is_noticed_since_it_names_a_task(write, tmp_path):
    reader = Reader(InstructionsConfig(train=("*.jsonl",)), Files(tmp_path))
    write("sums.jsonl", [llava(None)])
    before = reader.fingerprint()
    (tmp_path / "sums.jsonl").rename(tmp_path / "adding.jsonl")
    assert reader.fingerprint() != before


def test_an_unreadable_image_of_a_data_set_names_its_row(build, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    images = [{"bytes": one, "path": None} for one in (content.getvalue(), b"broken")]
    rows = datasets.Dataset.from_dict({"prompt": ["a", "b"], "answer": ["c", "d"], "image": images})
    rows.cast_column("image", datasets.Image()).to_parquet(tmp_path / "set" / "train.parquet")
    with pytest.raises(InputError, match=r"row 2"):
        build((4, 1), hub=HubData("set"))


def test_a_file_in_another_encoding_is_read_once_that_is_named(tmp_path):
    (tmp_path / "a.csv").write_bytes("prompt,response\nKde?,ve městě\n".encode("cp1250"))

    def read(**settings):
        config = InstructionsConfig(train=("a.csv",), **settings)
        return [example.response for example in Reader(config, Files(tmp_path)).examples("train")]

    with pytest.raises(InputError, match=r"line 2: .* instructions\.encoding=NAME"):
        read()
    assert read(encoding="cp1250") == ["ve městě"]


def test_a_folder_of_images_is_refused_where_no_record_has_one(build_on):
    with pytest.raises(InputError, match="image_folder does nothing"):
        build_on([{"prompt": "Say yes.", "response": "yes"}], image_folder="pictures")
