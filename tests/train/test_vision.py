import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

from data_interventions.instructions.budget import Rows
from data_interventions.instructions.build import build_instructions
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.corpus import build_fine_tuning_corpus
from data_interventions.instructions.encoding import Encoder, write_tokenizer
from data_interventions.instructions.store import Examples
from data_interventions.instructions.view import ExampleBatches
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.files import Files
from train.architecture import transformers_config
from train.config import ModelConfig, VisionConfig
from train.engines.objective import Objective
from train.vision import write_vision_model

VISION = VisionConfig(True, 8, 4, 1, 16, 16)


@pytest.fixture
def decoder(tmp_path):
    """Also writes the model that sees, and its processor, into tmp_path."""
    tokenizer = tmp_path / "examples/tokenizer"
    (tmp_path / "plain").mkdir()
    train_tokenizer(["Q: What? A: yes"], 260, tmp_path / "plain")
    write_tokenizer(tmp_path / "plain", tokenizer, with_images=True)
    torch.manual_seed(0)
    decoder = AutoModelForCausalLM.from_config(transformers_config(ModelConfig(layers=1), 260, 96))
    decoder.save_pretrained(tmp_path / "decoder")
    write_vision_model(tmp_path / "decoder", tokenizer, VISION, 0, tmp_path)
    return decoder


def noise(path, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(11, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return Image.open(path)


def first_batch(folder, records, rows, fill=None):
    """The examples of a one-step run, by their place among the records, and its batch."""
    examples = folder / "examples"
    lines = (",".join(record) for record in [("prompt", "response", "image"), *records])
    (folder / "train.csv").write_text("\n".join(lines))
    (folder / "test.csv").write_text("prompt,response\nWho?,no\n")
    config = InstructionsConfig(train=("train.csv",), test=("test.csv",))
    encoder = Encoder(examples / "tokenizer", config.template, VISION.tokens_an_image)
    build_instructions(config, Files(folder), encoder, examples, image_shape=(8, 4))
    corpus = build_fine_tuning_corpus(Examples(examples), rows, fill, None, 0, folder / "view")
    batch = ExampleBatches(folder / "view", examples).batch(0)
    return corpus.consumed.tolist(), {key: torch.tensor(value) for key, value in batch.items()}


def test_a_batch_is_what_the_checkpoints_processor_makes_and_text_sees_no_image(decoder, tmp_path):
    image = noise(tmp_path / "a.png", 0)
    records = [("What?", "yes", "a.png"), ("Why?", "no", "")]
    consumed, batch = first_batch(tmp_path, records, Rows(1, 8, 32, packed=True))
    assert "position_ids" not in batch  # one example has no image, so none shares a row
    seen, blind = map(consumed.index, (0, 1))

    processor = AutoProcessor.from_pretrained(tmp_path / "processor")
    theirs = processor(text="<image>Q: What?\nA: yes", images=image, return_tensors="np")
    (ids,), (pixels,) = theirs["input_ids"], theirs["pixel_values"]
    assert batch["input_ids"][seen, : len(ids)].tolist() == ids.tolist()
    assert np.allclose(batch["pixel_values"][seen].numpy(), pixels, atol=1e-6)

    model = AutoModelForImageTextToText.from_pretrained(tmp_path / "model")
    ours = model(batch["input_ids"], batch["pixel_values"]).logits[blind, :20, :260]
    assert torch.allclose(ours, decoder(batch["input_ids"][[blind], :20]).logits[0], atol=1e-5)


def test_packed_examples_have_the_loss_that_each_has_alone_with_its_image(decoder, tmp_path):
    records = [("What" + "?" * n, "yes", f"{n}.png") for n in range(1, 13)]
    images = [noise(tmp_path / name, seed) for seed, (*_, name) in enumerate(records)]
    consumed, batch = first_batch(tmp_path, records, Rows(1, 4, 96, packed=True), fill=0.45)
    images_a_row = batch["has_image"].sum(1).tolist()
    assert len(set(images_a_row)) > 1
    assert (batch["targets"][-1] == -100).all()  # an empty row, with its blank image

    processor = AutoProcessor.from_pretrained(tmp_path / "processor")
    model = AutoModelForImageTextToText.from_pretrained(tmp_path / "model")

    def alone(example):
        request, image = f"<image>Q: {records[example][0]}\nA:", images[example]
        start = len(processor(text=request, images=image)["input_ids"][0])
        whole = processor(text=f"{request} yes", images=image, return_tensors="pt")
        logits = model(**whole).logits[0, start - 1 :]
        response = [*whole["input_ids"][0, start:], processor.tokenizer.eos_token_id]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(response), reduction="sum")

    with torch.no_grad():
        expected = sum(map(alone, consumed))
        objective = Objective(model, "float32", torch.device("cpu"), compiled=False).eval()
        swapped = batch | {"pixel_values": batch["pixel_values"].roll(1, dims=1)}
        assert torch.isclose(objective(**batch)[1], expected, rtol=1e-6)
        assert not torch.isclose(objective(**swapped)[1], expected, rtol=1e-5)
