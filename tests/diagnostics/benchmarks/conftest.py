import csv
import json
import random

import pytest

from diagnostics.benchmarks.config import BenchmarkConfig

WORDS = "the a cat dog bird sat ran flew on under over mat house tree red green small café".split()  # noqa: SIM905


def sentence(rng, low=3, high=9):
    return " ".join(rng.choices(WORDS, k=rng.randint(low, high)))


@pytest.fixture(scope="session")
def sentences():
    rng = random.Random(0)
    return [sentence(rng) for _ in range(200)]


@pytest.fixture(scope="session")
def make_tokenizer(sentences):
    """A small byte-level BPE. `template` makes it add special tokens, as Llama's does."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    def make(template=None):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=352,
            special_tokens=["</s>", "<s>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(sentences + ["Question: Answer:"] * 50, trainer)
        if template:
            tokenizer.post_processor = processors.TemplateProcessing(
                single=template, special_tokens=[("</s>", 0), ("<s>", 1)]
            )
        chat = (
            "<s>{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
            "{% if add_generation_prompt %}[assistant]\n{% endif %}"
        )
        return PreTrainedTokenizerFast(
            tokenizer_object=tokenizer,
            eos_token="</s>",
            bos_token="<s>" if template else None,
            chat_template=chat,
        )

    return make


@pytest.fixture(scope="session")
def make_checkpoint(tmp_path_factory, make_tokenizer):
    """A tiny model whose random weights are large enough for the context to matter."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def make(family="qwen3", seed=0, template=None, folder=None, **options):
        tokenizer = make_tokenizer(template)
        sizes = {
            "vocab_size": len(tokenizer),
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "max_position_embeddings": 256,
            "initializer_range": 0.2,
            "bos_token_id": 1,
            "eos_token_id": 0,
            "pad_token_id": 0,
        }
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | options))
        folder = folder or tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def checkpoint(make_checkpoint):
    return make_checkpoint()


@pytest.fixture(scope="session")
def questions():
    """Multiple-choice items with two to four choices."""
    rng = random.Random(1)
    items = []
    for index in range(24):
        choices = [f"{sentence(rng, 1, 3)} {n}" for n in range(2 + index % 3)]
        label = rng.randrange(len(choices))
        items.append({"question": sentence(rng) + "?", "choices": choices, "label": label})
    return items


@pytest.fixture
def write(tmp_path):
    """Write records as JSON Lines, or a string as it is."""

    def write(name, content):
        text = (
            content if isinstance(content, str) else "".join(json.dumps(r) + "\n" for r in content)
        )
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


@pytest.fixture
def score(tmp_path_factory):
    """Evaluate one model on one benchmark: its rows by metric, and its per-item records."""
    from diagnostics.benchmarks.api import evaluate

    def score(model, batch_size=None, **settings):
        out = tmp_path_factory.mktemp("scores")
        rows = evaluate([model], {"b": BenchmarkConfig(**settings)}, out, batch_size=batch_size)
        (items,) = out.glob("items/*/b.jsonl")
        records = [json.loads(line) for line in items.read_text().splitlines()]
        return {row["metric"]: row for row in rows}, records

    return score


@pytest.fixture(scope="session")
def read_csv():
    return lambda path: list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
