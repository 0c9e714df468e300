import base64
import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

from data_interventions.instructions.config import HubData, InstructionsConfig
from data_interventions.instructions.formats import parse_record
from data_interventions.instructions.sources import Reader
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.sources.files import Files
from shadows_core.errors import InputError

TEST = [{"prompt": "Never asked.", "response": "no"}]


def said(*texts, keys=("role", "content"), speakers=("user", "assistant")):
    return [{keys[0]: speakers[at % 2], keys[1]: text} for at, text in enumerate(texts)]


def llava(image, *texts):
    return {
        "image": image,
        "conversations": said(*texts, keys=("from", "value"), speakers=("human", "gpt")),
    }


def parts(store, example):
    """The text that carries no loss, and the text that does."""
    tokens, tokenizer = store.tokens(example), load_tokenizer(store.folder / "tokenizer")[0]
    return [
        tokenizer.decode(tokens["id"][tokens["counts"] == side].tolist(), skip_special_tokens=False)
        for side in (False, True)
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Add.\n1 2", "response": "3"},
        {"instruction": "Add.", "input": "1 2", "output": 3},
        {"Question": " Add.\r\n1 2 ", "Answer": "3", "messages": None},
        {"input": "Add.\n1 2", "output": "3"},
        {"messages": said("Add.\n1 2", "3", "Unanswered.")},
        {"messages": json.dumps(said("Add.\n1 2", "3"))},
        {"messages": said([{"type": "text", "text": "Add.\n1 2"}], "3")},
        {"prompt": said("Add.\n1 2"), "completion": said("", "3")[1:]},
        llava(None, "Add.\n1 2", "3"),
    ],
)
def test_every_form_gives_the_same_turn(record):
    assert parse_record(record, {}, "x").example.turns("<{prompt}>") == [("<Add.\n1 2>", "3")]


def test_loss_falls_on_each_response_and_its_end_and_on_nothing_else(build, write):
    messages = [
        {"role": "system", "content": "Be kind."},
        *said("Hi", "a <|endoftext|>", "So?", "b"),
    ]
    store, _ = build(
        train=(write("a.jsonl", [{"messages": messages}]),), test=(write("t.jsonl", TEST),)
    )
    assert parts(store, 0) == [
        "Be kind.\nQ: Hi\nA:Q: So?\nA:",
        " a <|endoftext|><|endoftext|> b<|endoftext|>",
    ]
    assert np.count_nonzero(store.tokens(0)["id"] == store.end_token) == 2


def test_a_spreadsheet_gives_the_examples_of_json(build, write, tmp_path):
    records = [
        {"instruction": f'Say "é", {n}\ntimes', "input": "", "output": "007"} for n in (1, 2)
    ]
    with (tmp_path / "a.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([records[0], *(r.values() for r in records)])
    test = (write("t.jsonl", TEST),)
    stores = [build(train=(name,), test=test)[0] for name in ("a.csv", write("a.jsonl", records))]
    assert stores[0].content == stores[1].content


def test_a_data_set_is_read_through_datasets_and_kept(build, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    (tmp_path / "set").mkdir()
    records = [{"messages": said(f"Ask {n}.", "yes")} for n in range(3)]
    files = {"train": (write("set/train.jsonl", records),)}
    files["test"] = (write("set/test.jsonl", [{"messages": said("Other.", "no")}]),)
    hub = HubData("set", test_split="test")
    assert build(hub=hub)[0].content == build(**files)[0].content
    monkeypatch.setattr("datasets.load_dataset", None)
    assert len(build(hub=hub)[0].index) == 3


def test_equal_prompts_repeat_whatever_their_case_spaces_unicode_or_image(build, write, tmp_path):
    prompts = [
        "<image>\nName the café.",
        "NAME  the cafe\u0301.\n<image>",
        "Ｎame the café.",
        "Name.",
    ]
    for at in range(4):
        Image.new("L", (5, 7), 60 * at).save(tmp_path / f"{at}.png")
    records = [llava(f"{at}.png", prompt, "x") for at, prompt in enumerate(prompts)]
    store, _ = build((4, 2), train=(write("a.jsonl", records),), test=(write("t.jsonl", TEST),))
    assert store.index["prompt"].tolist() == [0, 0, 0, 1]
    assert [int(store.image(at).mean()) for at in range(4)] == [0, 60, 120, 180]
    assert parts(store, 0)[0] == "<image><image>Q: Name the café.\nA:"


def test_nearly_equal_prompts_join_only_when_asked_and_numbers_keep_them_apart(build, write):
    prompts = [
        *("Describe this image in detail.", "Describe this image in detail!"),
        *("Translate this into French.", "What is the sum of 1234 and 5?"),
        "What is the sum of 1234 and 6?",
    ]
    train = (write("a.jsonl", [{"prompt": prompt, "response": "x"} for prompt in prompts]),)
    found = [build(train=train, test=(write("t.jsonl", TEST),), near=n)[0] for n in (None, 0.8)]
    assert [store.index["prompt"].tolist() for store in found] == [[0, 1, 2, 3, 4], [0, 0, 2, 3, 4]]


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (llava("gone.png", "a", "b"), ["gone.png", "does not exist"]),
        (llava("broken.png", "a", "b"), ["broken.png", "cannot be read"]),
        (llava("https://example.invalid/a.png", "a", "b"), ["address"]),
        (llava(["a.png", "b.png"], "a", "b"), ["2 images"]),
        ({"prompt": "a", "reply": "b"}, ["no response", "reply", "fields.response"]),
        ({"prompt": {"a": 1}, "response": "b"}, ["dict"]),
        ({"messages": [{"role": "tool", "content": "a"}]}, ['"tool"']),
        ({"messages": "hello"}, ["no list"]),
    ],
)
def test_a_bad_record_is_named_or_else_counted(build, write, tmp_path, record, words):
    Image.effect_noise((30, 30), 9).save(content := io.BytesIO(), "PNG")
    (tmp_path / "broken.png").write_bytes(content.getvalue()[:200])
    files = {"train": (write("a.jsonl", [{"prompt": "p", "response": "r"}, record]),)}
    files["test"] = (write("t.jsonl", TEST),)
    with pytest.raises(InputError, match=r"a\.jsonl line 2") as refusal:
        build((4, 1), **files)
    assert all(word in str(refusal.value) for word in words)
    assert build((4, 1), skip_bad_rows=True, **files)[1].counts["train", "bad row"] == 1


def test_an_empty_file_is_refused_even_among_others(build, write):
    with pytest.raises(InputError, match=r"b\.jsonl has no records"):
        build(train=(write("a.jsonl", TEST), write("b.jsonl", [])))


def test_images_are_never_dropped_in_silence(build, write):
    with pytest.raises(InputError, match=r"tuning\.vision\.enabled"):
        build(train=(write("a.jsonl", [llava("a.png", "a", "b")]),), skip_bad_rows=True)


def test_an_image_may_be_inline_and_an_edited_file_is_noticed(write, tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "a.png")
    uri = "data:image/png;base64," + base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    inline = said([{"type": "image_url", "image_url": {"url": uri}}, {"text": "a"}], "b")
    train = (write("a.jsonl", [llava("a.png", "a", "b"), {"messages": inline}]),)
    reader = Reader(InstructionsConfig(train=train), Files(tmp_path), 2)
    assert [example.image for example in reader.examples("train")] == [b"\xff" * 12] * 2
    before = reader.fingerprint()
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    assert reader.fingerprint() != before


def test_no_test_item_is_trained_on(build, write):
    records = [{"prompt": "Copy.", "input": f"w{n % 100}", "response": "r"} for n in range(200)]
    unseen = [{"prompt": "COPY.", "input": "w7", "response": "r", "task": "other"}]

    def find_overlap(texts):
        return {n: [at for at, t in enumerate(texts) if w in t.split()] for n, w in words.items()}

    words = {"dropped": "w1", "kept": "w2"}
    store, built = build(
        train=(write("a.jsonl", records),),
        unseen=(write("u.jsonl", unseen),),
        test_fraction=0.2,
        options={"find_overlap": find_overlap, "kept_overlap": ["kept"]},
    )
    trained = [parts(store, at)[0].split("\n")[1] for at in range(len(store.index))]
    tested = {item.input for benchmark in built.benchmarks for item in benchmark.items}
    assert len(tested) > 10
    assert not {"w1", *tested} & set(trained)
    assert [trained[at] for at in built.overlapping["kept"]] == ["w2", "w2"]
    assert sum(n for (split, _), n in built.counts.items() if split == "train") == 200
