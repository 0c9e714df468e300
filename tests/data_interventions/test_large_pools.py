"""A pool and a corpus have the same bytes whether their arrays were in memory or on disk."""

import dataclasses
import errno
import shutil
import sys
import tracemalloc
import types
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

from data_interventions import arrays
from data_interventions.config import Source
from data_interventions.corpus import open_corpus, proof
from data_interventions.corpus.build import build_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.recipe import Recipe, Trunk
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.target import Target
from data_interventions.corpus.view import Shape
from data_interventions.deduplicate import deduplicate
from data_interventions.operations.dedup import Dedup
from data_interventions.pool.assembly import ShardIndex, write_index
from data_interventions.pool.store import POOL, Pool
from data_interventions.text.minhash import SKETCH, near_duplicates
from shadows_core.errors import InputError

SHAPE = Shape(40, 4, 64, shuffle_rows=True)
COVERAGE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
ALIGN = {"op": "align", "benchmark": "facts", "share": 0.2}
TOP = {"op": "filter", "field": "score", "top": 0.7, "per": "site", "unit": "record"}
REMOVE = {"op": "remove", "hashes": ["x0123456789abcdef"]}
CHAINS = {
    "align": [ALIGN],
    "clusters": [{"op": "balance", "by": "cluster", "clusters": 3}],
    "near": [{"op": "repeat", "times": 2, "share": 0.3}, {"op": "dedup", "method": "near"}],
    "field": [{"op": "dedup", "field": "site", "fraction": 0.5}],
    "filter": [TOP],
    "matched placebo": [{"op": "placebo", "of": [TOP]}],
    "placebo": [{"op": "placebo"}],
    "remove": [REMOVE],
    "placebo of remove": [{"op": "placebo", "of": [REMOVE]}],
    "random removal": [{"op": "random_removal", "fraction": 0.3}],
    "skewed": [{"op": "repeat", "times": 5, "skew": 0.7, "domains": ["news"]}],
    "reweight": [{"op": "reweight", "weights": {"law": 1}, "to": {"code": 1}, "max_passes": 9}],
    "mixture": [{"op": "sample_mixture", "number": 1}],
    "frequent": [{"op": "select_frequent"}],
    "rare words": [{"op": "replace_rare_words"}],
    "rewritten": [ALIGN, {"op": "scramble"}, {"op": "dedup"}],
    "insert": [{"op": "insert", "benchmark": "facts", "times": 3}],
}


def on_disk(rows=32):
    return patch.multiple(arrays, MEMORY_BYTES=10 * rows, BLOCK_ROWS=rows)


def contents(folder, *patterns):
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    assert paths
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def rows(make_texts):
    """Copies, near copies, and records that are cut into several documents."""
    found = [
        {"text": text, "domain": domain, "score": number % 7, "site": number % 170}
        for domain, size in {"news": 400, "law": 200, "code": 30}.items()
        for number, text in enumerate(make_texts(size, domain, words=(30, 70)))
    ]
    return found + found[::9] + [row | {"text": row["text"] + " ba"} for row in found[::7]]


@pytest.fixture(scope="module")
def messy(bench, rows, tmp_path_factory, make_texts, write_jsonl):
    root = tmp_path_factory.mktemp("messy")
    write_jsonl(root / "tasks/facts/train.jsonl", make_texts(60, "code", seed=3, words=(2, 5)))
    write_jsonl(root / "tasks/facts/test.jsonl", [row["text"] for row in rows[:200:20]])
    return type(bench)(root, rows, pool={"shard_mb": 0.03, "document_bytes": 256})


@pytest.fixture
def build(messy, tmp_path):
    overlap, folders = messy.overlap(messy.root / "tasks"), (tmp_path / str(n) for n in count())

    def build(lineage, shape=SHAPE, trunks=(), target=None):
        folder, registry = next(folders), PoolRegistry(messy.pool, messy.execution)
        setting = Setting(registry, overlap, benchmarks=messy.root / "tasks", target=target)
        places = (folder / "view", folder / "proof")
        corpus = build_corpus(lineage, shape, 0, setting, *places, trunks=trunks)
        both = (corpus, open_corpus(places[0], messy.pool.folder))
        (prefix,) = {one.prefix_fingerprint(shape.steps - 1) for one in both}
        return contents(folder, "**/*"), prefix

    return build


def test_a_corpus_with_a_target(build):
    lineage = [COVERAGE, Recipe("mine", (TOP,), (0.5, 1))]
    target = Target(1e12, {"source": 4e11}, SHAPE.tokens, 0)
    expected = build(lineage, target=target)
    with on_disk():
        assert build(lineage, target=target) == expected


def test_a_pool(messy, rows, make_bench):
    with on_disk():
        again = make_bench(rows, pool={"shard_mb": 0.03, "document_bytes": 256}).pool
    assert again.manifest["different_documents"] < again.documents > len(rows)
    files = ("index/*", "pool.json")
    assert contents(again.folder, *files) == contents(messy.pool.folder, *files)
    _, firsts, kinds = np.unique(again.column("hashes"), return_index=True, return_inverse=True)
    assert again.column("first_copies").tolist() == firsts[kinds].tolist()


@pytest.mark.parametrize("name", CHAINS)
def test_an_operation(build, name):
    window = (0.22, 0.83) if len(name) % 2 else (0, 1)
    lineage = [Recipe("plain"), Recipe("mine", tuple(CHAINS[name]), window)]
    expected = build(lineage)
    with on_disk():
        assert build(lineage) == expected


def test_a_mixed_in_source(build, make_texts, write_jsonl, tmp_path):
    write_jsonl(tmp_path / "more.jsonl", make_texts(200, "code", seed=5, words=(30, 70)))
    mix = {"op": "mix", "source": {"paths": [str(tmp_path / "more.jsonl")]}, "share": 0.3}
    lineage = [COVERAGE, Recipe("mine", (mix, {"op": "balance"}), (0.2, 1))]
    expected = build(lineage)
    with on_disk():
        assert build(lineage) == expected


def test_replaced_records(make_bench, rows, write_jsonl, tmp_path):
    numbered = [row | {"id": n} for n, row in enumerate(rows)]
    write_jsonl(tmp_path / "twins.jsonl", [r | {"text": r["text"][::-1] * 2} for r in numbered])
    bench = make_bench(numbered, pool={"document_bytes": 256})
    replace = {"op": "replace", "source": {"paths": ["twins.jsonl"]}, "share": 0.5}
    expected = contents(bench.build(replace, window=(0.2, 1)).folder, "**/*")
    with on_disk():
        assert contents(bench.build(replace, window=(0.2, 1)).folder, "**/*") == expected


def test_a_changed_copy_of_a_stored_corpus_has_another_fingerprint(build, messy, tmp_path):
    build([COVERAGE])
    stored = open_corpus(tmp_path / "0/view", messy.pool.folder)
    later = stored.stream.between(SHAPE.step_tokens, SHAPE.tokens)
    changed, same = dataclasses.replace(stored, stream=later), dataclasses.replace(stored)
    assert changed.prefix_fingerprint(5) != stored.prefix_fingerprint(5)
    assert same.prefix_fingerprint(5) == stored.prefix_fingerprint(5)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_branch_that_goes_past_its_trunks_end(build, repeats):
    trunk = Trunk((COVERAGE, Recipe("aligned", (ALIGN,), (0.5, 1))), SHAPE, 0, 31, repeats)
    shape = dataclasses.replace(SHAPE, steps=30, first_step=31).after(SHAPE)
    arguments = ([Recipe("cool"), Recipe("mine", (TOP | {"missing": "drop"},))], shape, [trunk])
    expected = build(*arguments)
    with on_disk():
        assert build(*arguments) == expected


@dataclasses.dataclass(frozen=True)
class InPlace:
    def apply(self, draw, context):
        domains = context.registry.domains(draw.documents)
        domains[::2] = -1
        columns = (draw.documents, draw.ends, draw[1:].lengths, domains, context.outside)
        assert [type(array) for array in columns] == [np.ndarray] * 5
        draw = Draw(draw.documents, draw.lengths.astype(np.int64))
        return context.drop(draw, (context.domains(draw) == "law") & (domains < 0), "chosen")


@pytest.mark.parametrize("as_placebo", [False, True])
def test_a_users_class_gets_numpy_arrays(build, monkeypatch, as_placebo):
    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    module.InPlace = InPlace
    monkeypatch.setattr("data_interventions.operations.code_fingerprint", str)
    own = {"op": "mine.InPlace"}
    data = ({"op": "placebo", "of": [own]} if as_placebo else own, {"op": "balance"}, ALIGN)
    lineage = [COVERAGE, Recipe("mine", data, (0, 0.5))]
    expected = build(lineage)
    with on_disk():
        assert build(lineage) == expected


@pytest.mark.parametrize("settings", [Dedup(), Dedup("near", fraction=0.5), Dedup(field="site")])
def test_files_without_a_study(messy, tmp_path, settings, monkeypatch):
    arguments = ([messy.root / "texts.jsonl"] * 2, tmp_path / "out.jsonl", settings, Source())
    counts, expected = deduplicate(*arguments), contents(tmp_path, "**/*")
    assert counts["removed"] > 300 and [path.name for path in tmp_path.iterdir()] == ["out.jsonl"]
    monkeypatch.setattr("data_interventions.deduplicate._RECORDS_AT_ONCE", 100)
    with on_disk(400):
        assert (deduplicate(*arguments), contents(tmp_path, "**/*")) == (counts, expected)


def test_scratch_files_go_to_the_cache_or_where_named_and_a_full_disk_is_explained(
    build, messy, tmp_path, monkeypatch
):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(arrays, "TemporaryFile", full_disk)
    monkeypatch.delenv("SHADOWS_SCRATCH", raising=False)
    with on_disk(), pytest.raises(InputError, match=rf"{messy.execution.cache} \(No space left"):
        build([COVERAGE])
    monkeypatch.setenv("SHADOWS_SCRATCH", str(tmp_path / "local"))
    with on_disk(), pytest.raises(InputError, match=rf"{tmp_path}/local .* SHADOWS_SCRATCH"):
        build([COVERAGE])
    assert [path.name for path in tmp_path.iterdir()] == ["local"]


def test_the_values_of_files_go_where_named_and_a_refusal_is_explained(
    messy, tmp_path, monkeypatch, full_disk
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHADOWS_SCRATCH", "~/local")
    with pytest.raises(InputError, match=rf"{tmp_path}/local \(File too large"), full_disk(100_000):
        deduplicate([messy.root / "texts.jsonl"], tmp_path / "o.jsonl", Dedup("near"), Source())
    assert list(tmp_path.rglob("*")) == [tmp_path / "local"]


def peak(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_is_within_16_bytes_a_document(messy, tmp_path, monkeypatch):
    """As jobs are sized. Only what is not a mapped file is counted.

    The pools are the first shard of a real one, many times over, as if its texts were new.
    """
    size, rng = messy.pool.shard_documents[1], np.random.default_rng(0)
    lengths = np.diff(messy.pool.offsets[: size + 1])
    monkeypatch.setattr(proof, "_BLOCK_TOKENS", 2**10)  # samples, whose size is fixed
    monkeypatch.setattr(proof, "_BLOCKS_COUNTED", 2)

    def measured(registry, pool, key, measure, executor=None):
        """Stands in for reading every shard's text."""
        (path := tmp_path / "values.npy").unlink(missing_ok=True)
        np.save(path, measure(messy.pool, 0))
        return [path] * len(pool.shards)

    monkeypatch.setattr(PoolRegistry, "measure_shards", measured)

    def index(folder, shards):
        def one_shard(number):
            domains = rng.integers(3, size=size, dtype=np.int32)
            hashes = rng.integers(10**6, size=size, dtype="u8")
            return ShardIndex(lengths, hashes, domains, number * size + np.arange(size))

        joined = write_index(map(one_shard, range(shards)), folder / "index")
        totals = {"documents": int(shards * size), "tokens": int(shards * lengths.sum())}
        POOL.write(folder / "pool.json", messy.pool.manifest | vars(joined) | totals)

    def corpus(data, folder, _):
        pool = Pool(folder)
        setting = Setting(PoolRegistry(pool, messy.execution), benchmarks=messy.root / "tasks")
        shape = Shape(pool.tokens // 2**14, 4, 1024, shuffle_rows=True)
        lineage = [COVERAGE, Recipe("mine", tuple(data))]
        for name in ("view", "proof"):
            shutil.rmtree(folder / name, ignore_errors=True)
        build_corpus(lineage, shape, 0, setting, folder / "view", folder / "proof")

    def near(_, shards):
        def sketches():
            raw = np.random.default_rng(0).bit_generator.random_raw
            return (raw(34 * 3 * size).view(SKETCH) for _ in range(shards // 3))

        near_duplicates(sketches, arrays.collect(arrays.positions(0, shards * size)), 0.8)

    names = ("filter", "matched placebo", "placebo", "random removal", "skewed", "reweight")
    works = {"index": index, "near": near, "align": partial(corpus, [ALIGN | {"share": 0.02}])}
    works |= {name: partial(corpus, CHAINS[name]) for name in names}
    peaks = {}
    for shards in (30, 150, 450):  # the first imports and caches what the others need
        (folder := tmp_path / str(shards)).joinpath("tokens").mkdir(parents=True)
        for name in ("tokenizer", "token_counts.npy"):
            (folder / name).symlink_to(messy.pool.folder / name)
        for shard in range(shards):
            (folder / f"tokens/{shard:06d}.bin").symlink_to(messy.pool.folder / "tokens/000000.bin")
        with on_disk(1024):
            peaks[shards] = [peak(work, folder, shards) for work in works.values()]
    growth = np.subtract(peaks[450], peaks[150]) / (300 * size)
    assert growth.max() < 16, dict(zip(works, growth, strict=True))
