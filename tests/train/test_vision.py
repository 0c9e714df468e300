import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

from data_interventions.instructions.budget import Rows
from data_interventions.instructions.build import build_instructions
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.corpus import build_follow_up_corpus
from data_interventions.instructions.encoding import Encoder, write_tokenizer
from data_interventions.instructions.store import Examples
from data_interventions.instructions.view import ExampleBatches
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.files import Files
from train.architecture import transformers_config
from train.config import ModelConfig
from train.vision import write_vision_model
from train.vision_config import VisionConfig


def test_a_batch_is_what_the_checkpoints_processor_makes_and_text_sees_no_image(tmp_path):
    vision, examples = VisionConfig(True, 8, 4, 1, 16, 16), tmp_path / "examples"
    train_tokenizer(["Q: What? A: yes"], 260, tmp_path)
    (tmp_path / "plain").mkdir()
    for file in tmp_path.glob("*.json"):
        file.rename(tmp_path / "plain" / file.name)
    write_tokenizer(tmp_path / "plain", examples / "tokenizer", with_images=True)
    torch.manual_seed(0)
    decoder = AutoModelForCausalLM.from_config(transformers_config(ModelConfig(layers=1), 260, 32))
    decoder.save_pretrained(tmp_path / "decoder")
    write_vision_model(tmp_path / "decoder", examples / "tokenizer", vision, 0, tmp_path)

    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(11, 20, 3), dtype=np.uint8)
    )
    image.save(tmp_path / "a.png")
    (tmp_path / "train.csv").write_text("prompt,response,image\nWhat?,yes,a.png\nWhy?,no,\n")
    (tmp_path / "test.csv").write_text("prompt,response\nWho?,no\n")
    config = InstructionsConfig(train=("train.csv",), test=("test.csv",))
    encoder = Encoder(examples / "tokenizer", config.template, vision.tokens_an_image)
    build_instructions(config, Files(tmp_path), encoder, examples, image_shape=(8, 4))
    corpus = build_follow_up_corpus(
        Examples(examples), Rows(1, 8, 32, False), None, None, 0, tmp_path / "view"
    )
    batch = ExampleBatches(tmp_path / "view", examples).batch(0)
    seen, blind = (corpus.consumed.tolist().index(example) for example in (0, 1))

    processor = AutoProcessor.from_pretrained(tmp_path / "processor")
    theirs = processor(text="<image>Q: What?\nA: yes", images=image, return_tensors="np")
    (ids,), (pixels,) = theirs["input_ids"], theirs["pixel_values"]
    assert batch["input_ids"][seen, : len(ids)].tolist() == ids.tolist()
    assert np.allclose(batch["pixel_values"][seen], pixels, atol=1e-6)

    model = AutoModelForImageTextToText.from_pretrained(tmp_path / "model")
    inputs = {key: torch.tensor(batch[key]) for key in ("input_ids", "pixel_values")}
    ours = model(**inputs).logits[blind, :20, :260]
    assert torch.allclose(ours, decoder(inputs["input_ids"][[blind], :20]).logits[0], atol=1e-5)
