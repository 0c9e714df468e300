import csv
import itertools
import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from data_interventions.config import (
    DecontaminationConfig,
    PoolConfig,
    SourceConfig,
    TokenizerConfig,
)
from data_interventions.corpus import Corpus, open_corpus
from data_interventions.corpus.build import build_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.export import export_corpus
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape
from data_interventions.execution import ExecutionContext
from data_interventions.overlap import Overlap, write_overlap
from data_interventions.pool.build import build_pool, heldout_groups

#: Each domain has letters of its own, so that its documents are a cluster.
LETTERS = {"news": "bdfg", "law": "klmn", "code": "prst"}
BASELINE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
SHAPE = Shape(steps=20, batch_size=4, sequence_length=64)


def _make_texts(count, domain="news", seed=0, words=(15, 40)):
    """Different texts of made-up words with Zipf's frequencies."""
    syllables = [c + v for c in LETTERS[domain] for v in "aeiou"]
    vocabulary = np.array(["".join(pair) for pair in itertools.product(syllables, repeat=2)])
    odds = 1 / np.arange(1, len(vocabulary) + 1)
    rng = np.random.default_rng([seed, len(domain), ord(domain[0])])
    return [
        " ".join(rng.choice(vocabulary, rng.integers(*words), p=odds / odds.sum())) + "."
        for _ in range(count)
    ]


def _write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Built:
    corpus: Corpus
    folder: Path
    #: With the cache, text that operations brought in has its fields too.
    cache: Path | None = None

    def table(self, name, **where):
        with (self.folder / "proof" / f"{name}.csv").open() as file:
            rows = list(csv.DictReader(file))
        return [row for row in rows if where.items() <= row.items()]

    @property
    def summary(self):
        (row,) = self.table("corpora")
        return {key: float(value) for key, value in list(row.items())[1:] if value}

    @property
    def proof(self):
        return json.loads((self.folder / "proof" / "proof.json").read_text())

    def documents(self, first=0, end=10**9):
        """The documents that start in these steps, decoded from the tokens."""
        export_corpus(self.corpus, self.folder / "export.jsonl", cache=self.cache)
        rows = map(json.loads, (self.folder / "export.jsonl").read_bytes().splitlines())
        return [row for row in rows if first <= row["step"] < end]

    def texts(self, first=0, end=10**9):
        return [row["text"] for row in self.documents(first, end)]

    def shares(self, first=0, end=10**9, key=lambda row: row["domain"]):
        """Of the tokens of those documents."""
        tokens = Counter()
        for row in self.documents(first, end):
            tokens[key(row)] += row["tokens"]
        return {name: count / tokens.total() for name, count in tokens.items()}

    def batches(self):
        batches = map(self.corpus.batch, range(self.corpus.shape.steps))
        return np.array([[batch["input_ids"], batch["targets"]] for batch in batches])


class Bench:
    """A pool in a folder, on which corpora are built."""

    def __init__(self, root, rows=None, *, pool=None, executor=None, **source):
        self.root, self.rows, self._count = root, rows, itertools.count()
        if rows is not None:
            source["paths"] = (_write_jsonl(root / "texts.jsonl", rows).name,)
        self.execution = ExecutionContext(root / "cache", root, *[executor] * bool(executor))
        settings = {"tokenizer": TokenizerConfig(400), "heldout_fraction": 0.02, **(pool or {})}
        source = SourceConfig(**{"out_of_domain": (), **source})
        self.source, self.config = source, PoolConfig(**settings)
        self.pool = build_pool(source, self.config, root / "pool", self.execution)
        self.groups = partial(heldout_groups, source, self.config, self.pool, self.execution)

    def overlap(self, benchmarks):
        targets = {path.parent.name: path for path in sorted(benchmarks.glob("*/test.jsonl"))}
        targets["heldout_in_domain"] = self.pool.folder / "heldout" / "in_domain.jsonl"
        write_overlap(
            targets, DecontaminationConfig(), self.pool, benchmarks / "overlap", self.execution
        )
        return Overlap(benchmarks / "overlap")

    def build(self, *data, window=(0, 1), controls=(BASELINE,), seed=0, shape=SHAPE, **setting):
        """The corpus of a condition with these operations."""
        folder = self.root / f"run{next(self._count)}"
        if "benchmarks" in setting:
            setting["overlap"] = self.overlap(setting["benchmarks"])
        control = setting.pop("control", None)
        setting = Setting(
            PoolRegistry(self.pool, self.execution), heldout_groups=self.groups, **setting
        )
        lineage = [*controls, Recipe("mine", data, window)]
        build_corpus(lineage, shape, seed, setting, folder / "view", folder / "proof", "", control)
        return Built(open_corpus(folder / "view", self.pool.folder), folder)


@pytest.fixture(scope="session")
def make_texts():
    return _make_texts


@pytest.fixture(scope="session")
def write_jsonl():
    return _write_jsonl


@pytest.fixture
def make_bench(tmp_path):
    def make(rows=None, folder=".", **settings):
        return Bench(tmp_path / folder, rows, **settings)

    return make


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """About 35,000 tokens in several shards. `code` is too small for an equal share of a run."""
    sizes = {"news": 400, "law": 200, "code": 20}
    rows = [
        {"text": text, "domain": domain, "score": number % 10, "site": f"site{number % 150}"}
        for domain, size in sizes.items()
        for number, text in enumerate(_make_texts(size, domain))
    ]
    return Bench(tmp_path_factory.mktemp("bench"), rows, pool={"shard_mb": 0.02})


@pytest.fixture(scope="session")
def control(bench):
    return bench.build()


@pytest.fixture(scope="session")
def tiny_teacher(bench, tmp_path_factory):
    """An untrained chat model that stops now and then."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    folder = tmp_path_factory.mktemp("teacher")
    tokenizer = AutoTokenizer.from_pretrained(bench.pool.folder / "tokenizer")
    tokenizer.chat_template = "<|endoftext|>{{ messages[0]['content'] }}\nReply:"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    config.eos_token_id, config.initializer_range = list(range(20)), 0.3
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    return {"op": "teacher_rewrite", "model": str(folder), "temperature": 1, "max_growth": 0.2}
