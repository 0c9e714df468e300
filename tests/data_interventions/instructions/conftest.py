import json
from itertools import count

import pytest

from data_interventions.instructions.benchmarks import benchmarks_of
from data_interventions.instructions.build import build_instructions
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.encoding import Encoder, write_tokenizer
from data_interventions.instructions.removal import Removal
from data_interventions.instructions.store import Examples
from data_interventions.pool.tokenizer import load_tokenizer, train_tokenizer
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


@pytest.fixture
def build_on(build, write):
    """Like `build`, on these training records and a test item that none of them asks."""

    def build_on(records, image_shape=None, **settings):
        test = write("test.jsonl", [{"prompt": "Never asked.", "response": "no"}])
        return build(image_shape, train=(write("a.jsonl", records),), test=(test,), **settings)

    return build_on


@pytest.fixture(scope="session")
def parts():
    """Gives an example's text that carries no loss, and its text that does."""

    def parts(store, example):
        tokens, tokenizer = store.tokens(example), load_tokenizer(store.folder / "tokenizer")[0]
        sides = (tokens["id"][tokens["counts"] == side].tolist() for side in (False, True))
        return [tokenizer.decode(ids, skip_special_tokens=False) for ids in sides]

    return parts


@pytest.fixture(scope="session")
def items_by_benchmark():
    def items(splits):
        found = benchmarks_of(splits.test, splits.unseen, splits.rewordings, 1000, 0)
        return {benchmark.name: benchmark.items for benchmark in found}

    return items


@pytest.fixture(scope="session")
def removals():
    """Those of `duplicated`, `deduplicated` and `random_removal`."""
    return [None, Removal("remove_repeated_prompts"), Removal("remove_at_random")]
