import json
from itertools import count

import pytest

from data_interventions.instructions.build import build_instructions
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.encoding import Encoder, write_tokenizer
from data_interventions.instructions.store import Examples
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.files import Files


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    text = "Q: Give the first word. Say the last letter.\nA: yes no one two three four the and"
    train_tokenizer([text] * 5, 320, folder)
    return folder


@pytest.fixture
def write(tmp_path):
    def write(name, records):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return name

    return write


@pytest.fixture
def build(tmp_path, tokenizer_folder):
    """Gives the store and what was built beside it."""
    numbers = count()

    def build(image_shape=None, options=None, **settings):
        config, folder = InstructionsConfig(**settings), tmp_path / f"examples{next(numbers)}"
        write_tokenizer(tokenizer_folder, folder / "tokenizer", image_shape is not None)
        encoder = Encoder(folder / "tokenizer", config.template, (image_shape or (0, 0))[1])
        files = Files(tmp_path, tmp_path / "cache")
        built = build_instructions(
            config, files, encoder, folder, image_shape=image_shape, **options or {}
        )
        return Examples(folder), built

    return build
