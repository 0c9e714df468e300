import json

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, SiglipVisionModel

from data_interventions.instructions.encoding import write_tokenizer
from diagnostics.benchmarks.api import evaluate
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine.requests import Generated
from diagnostics.benchmarks.engine.sampling import Answers
from shadows_core.atomic import link_or_copy
from shadows_core.errors import InputError
from train.config import VisionConfig
from train.vision import write_vision_model

CHOICES = ["cat", "dog", "small red house", "small red", "small green mat", "q"]
ITEMS = [
    {"image": "0.png", "question": "the cat sat on"},
    {"image": "1.png", "question": "a <image> bird"},
    {"image": None, "question": "red tree"},
    {"image": "2.png", "question": "the small green dog ran under the house"},
    {"image": "0.png", "question": "mat"},
]


@pytest.fixture(scope="module")
def seeing(make_checkpoint, make_tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llava")
    make_tokenizer().save_pretrained(folder / "plain")
    write_tokenizer(folder / "plain", folder / "marked", with_images=True)
    vision = VisionConfig(True, 8, 4, layers=1, hidden_size=16, intermediate_size=16)
    write_vision_model(make_checkpoint(), folder / "marked", vision, 0, folder)
    link_or_copy(folder / "processor", folder / "model")
    return folder / "model"


@pytest.fixture
def scored(tmp_path):
    for at in range(3):
        pixels = np.random.default_rng(at).integers(256, size=(9, 13, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{at}.png")

    def scored(model, items, **settings):
        (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, items)))
        config = BenchmarkConfig(path=str(tmp_path / "mine.jsonl"), **settings)
        evaluate([model], {"mine": config}, tmp_path / "out")
        lines = next(tmp_path.glob("out/items/*/mine.jsonl")).read_text().splitlines()
        return list(map(json.loads, lines))

    return scored


def inputs_of(processor, item, folder, answer=""):
    text = f"Question: {item['question']}\nAnswer:{answer}"
    if item["image"] is None:
        return processor(text=text, return_tensors="pt")
    text = text if "<image>" in text else f"<image>{text}"
    return processor(text=text, images=Image.open(folder / item["image"]), return_tensors="pt")


def test_likelihoods_and_answers_are_those_of_transformers_item_by_item(seeing, scored, tmp_path):
    model = AutoModelForImageTextToText.from_pretrained(seeing)
    processor = AutoProcessor.from_pretrained(seeing)
    chosen = scored(seeing, [{**item, "choices": CHOICES, "label": "dog"} for item in ITEMS])
    written = scored(seeing, [{**item, "answer": "dog"} for item in ITEMS], max_new_tokens=4)
    for item, by_choice, by_answer in zip(ITEMS, chosen, written, strict=True):
        prompt = inputs_of(processor, item, tmp_path)
        given = prompt["input_ids"].shape[1]
        for choice, ours in zip(CHOICES, by_choice["loglikelihoods"], strict=True):
            inputs = inputs_of(processor, item, tmp_path, f" {choice}")
            labels = inputs["input_ids"].clone()
            labels[:, :given] = -100
            with torch.no_grad():
                theirs = -model(**inputs, labels=labels).loss * (labels.shape[1] - given)
            assert ours == pytest.approx(theirs.item(), abs=1e-3)
        tokens = model.generate(**prompt, max_new_tokens=4, do_sample=False)[0, given:]
        assert by_answer["generated"] == [processor.decode(tokens, skip_special_tokens=True)]


def test_an_edited_image_is_scored_again(seeing, scored, tmp_path):
    items = [{**ITEMS[0], "choices": CHOICES, "label": "dog"}]
    before = scored(seeing, items)
    Image.new("RGB", (8, 8)).save(tmp_path / "0.png")
    assert scored(seeing, items)[0]["loglikelihoods"] != before[0]["loglikelihoods"]


def test_what_cannot_be_seen_is_refused(seeing, scored, make_checkpoint, tmp_path):
    item = {**ITEMS[0], "answer": "dog"}
    with pytest.raises(InputError, match=r"mine\.jsonl line 2: its image .*gone\.png"):
        scored(seeing, [item, {**item, "image": "gone.png"}])
    (tmp_path / "cut.png").write_bytes((tmp_path / "0.png").read_bytes()[:60])
    with pytest.raises(
        InputError, match=r"mine\.jsonl line 2: its image .*cut\.png cannot be read"
    ):
        scored(seeing, [item, {**item, "image": "cut.png"}])
    with pytest.raises(InputError, match="Remove tiles=false"):
        scored(seeing, [item], tiles=False)
    with pytest.raises(InputError, match="no vision encoder"):
        scored(make_checkpoint(), [item])


def test_items_with_few_and_many_choices_keep_their_own_scores_in_a_batch(seeing, scored):
    items = [
        {**item, "choices": CHOICES[: 2 + at % 2 * 4], "label": "dog"}
        for at, item in enumerate(ITEMS * 2)
    ]
    together = scored(seeing, items)
    for item, found in zip(items[:6], together, strict=False):
        (alone,) = scored(seeing, [item])
        assert found["loglikelihoods"] == pytest.approx(alone["loglikelihoods"], abs=1e-4)


@pytest.mark.parametrize("asked", [{"choices": CHOICES, "label": "dog"}, {"answer": "dog"}])
def test_an_items_image_is_encoded_once(seeing, scored, monkeypatch, asked):
    encoded, forward = [], SiglipVisionModel.forward

    def counting(self, pixel_values, **options):
        encoded.append(len(pixel_values))
        return forward(self, pixel_values, **options)

    monkeypatch.setattr(SiglipVisionModel, "forward", counting)
    settings = {"max_new_tokens": 2} if "answer" in asked else {}
    scored(seeing, [item | asked for item in ITEMS], **settings)
    assert sum(encoded) == 4


def test_a_number_is_found_in_an_answer_whatever_the_other_items_ask(seeing, scored, monkeypatch):
    said = Generated("It is 42.", unfinished=False)
    monkeypatch.setattr(Answers, "results", lambda _: [said])
    items = [ITEMS[0] | {"answer": "42"}, ITEMS[2] | {"answer": "dog"}]
    found = scored(seeing, items, max_new_tokens=1)
    assert [item["answers"] for item in found] == [["42"], ["It is 42."]]


@pytest.mark.long
def test_a_released_model_tells_colours(scored, tmp_path):
    for colour in (colours := ("red", "blue")):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    question = "What color is this image? Answer with one word."
    items = [{"image": f"{c}.png", "question": question, "answer": c} for c in colours]
    # Without tiles an image is one pass of the encoder, and not seventeen.
    settings = {"chat_template": True, "template": "{question}", "tiles": False}
    found = scored("HuggingFaceTB/SmolVLM-256M-Instruct", items, max_new_tokens=4, **settings)
    assert [item["exact_match"] for item in found] == [1, 1]
