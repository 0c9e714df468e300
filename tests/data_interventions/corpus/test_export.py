import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from data_interventions.corpus import token_export
from data_interventions.corpus.dataset import open_batches
from data_interventions.corpus.export import export_corpus
from data_interventions.corpus.view import Shape
from shadows_core.errors import InputError


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_exported_sequences_are_the_batches(control, tmp_path):
    export_corpus(control.corpus, tmp_path / "a.parquet", token_ids=True)
    exported = pq.read_table(tmp_path / "a.parquet")["input_ids"].to_pylist()
    assert exported == control.batches()[:, 0].reshape(-1, 64).tolist()


def test_exported_documents_are_the_source_s_with_their_fields(bench, control, tmp_path):
    export_corpus(control.corpus, tmp_path / "a.parquet")
    rows = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert rows == control.documents()
    known = {row["text"]: row for row in bench.rows}
    assert all(known[row["text"]].items() <= row.items() for row in rows[:-1])  # the last is cut


def test_awkward_fields_and_those_of_mixed_in_text_are_kept(make_bench, make_texts, write_jsonl):
    values = [1, "one", {"a": [1]}, None, 2**70]
    rows = [{"text": t, "step": "x", "odd": values[n % 5]} for n, t in enumerate(make_texts(100))]
    bench = make_bench(rows)
    laws = [{"text": text, "court": n} for n, text in enumerate(make_texts(50, "law"))]
    write_jsonl(bench.root / "law.jsonl", laws)
    mix = {"op": "mix", "source": {"paths": ["law.jsonl"]}, "share": 0.3}
    corpus = bench.build(mix, controls=(), shape=Shape(5, 4, 64)).corpus
    export_corpus(corpus, bench.root / "a.parquet", cache=bench.execution.cache)
    exported = {row["text"]: row for row in pq.read_table(bench.root / "a.parquet").to_pylist()}
    own, mixed = ([row for row in part if row["text"] in exported] for part in (rows, laws))
    assert own and mixed
    assert all(exported[row["text"]]["court"] == row["court"] for row in mixed)
    for row in own:
        assert json.loads(exported[row["text"]]["odd"] or "null") == row["odd"]
        assert exported[row["text"]]["record_step"] == "x"


def test_ids_name_each_span_s_record(bench, control, tmp_path):
    for name in ("a.jsonl", "a.csv", "a.txt"):
        export_corpus(control.corpus, tmp_path / name, format="ids")
    rows = lines_of(tmp_path / "a.jsonl")
    assert [bench.rows[row["record"]]["text"] for row in rows[:-1]] == control.texts()[:-1]
    assert sum(row["tokens"] for row in rows) == control.corpus.shape.tokens
    with (tmp_path / "a.csv").open() as file:
        assert [row["id"] for row in csv.DictReader(file)] == [row["id"] for row in rows]
    assert (tmp_path / "a.txt").read_text().split() == [f"source:{r['record']}" for r in rows]


@pytest.mark.parametrize("shuffle_rows", [False, True])
@pytest.mark.parametrize(
    ("name", "kind"), [("a.npy", None), ("a.npy", "olmo"), ("a.v1", "megatron"), ("a.idx", None)]
)
def test_token_files_give_back_every_batch(bench, tmp_path, monkeypatch, name, kind, shuffle_rows):
    monkeypatch.setattr(token_export, "_BLOCK_TOKENS", 700)
    shape = Shape(40, 4, 32, shuffle_rows)
    built = bench.build({"op": "repeat", "times": 2}, window=(0.25, 0.5), shape=shape)
    export_corpus(built.corpus, tmp_path / name, format=kind)
    exported = open_batches(tmp_path / name)
    assert exported.shape == Shape(40, 4, 32)
    batches = [list(exported.batch(step).values()) for step in range(40)]
    assert np.array_equal(batches, built.batches())
    if (name, kind) == ("a.npy", None):
        assert np.array_equal(np.load(tmp_path / name), built.batches()[:, 0].ravel())


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, None) for name in ("a.arrow", "a.csv", "a.jsonl.zst", "a.parquet.gz", "a.npz")),
        *(("a.npy", "jsonl"), ("a.jsonl", "npy"), ("a.parquet", "megatron"), ("a.npz", "npy")),
        *(("a.npy", "ids"), ("a.arrow", "parquet"), ("a.arrow", "ids")),
    ],
)
def test_a_name_that_promises_another_format_is_refused(control, tmp_path, name, kind):
    with pytest.raises(InputError, match=name):
        export_corpus(control.corpus, tmp_path / name, format=kind)
    assert not list(tmp_path.iterdir())


def test_ids_are_never_made_up_for_text_whose_fields_are_gone(
    bench, make_texts, write_jsonl, tmp_path
):
    rows = [{"id": f"own{n}", "text": t} for n, t in enumerate(make_texts(30, "code", seed=2))]
    source = {"paths": [str(write_jsonl(tmp_path / "more.jsonl", rows))]}
    corpus = bench.build({"op": "mix", "source": source, "share": 0.2}).corpus
    with pytest.raises(InputError, match="its ids are not known"):
        export_corpus(corpus, tmp_path / "ids.txt", format="ids", cache=tmp_path)
    export_corpus(corpus, tmp_path / "ids.txt", format="ids", cache=bench.execution.cache)
    assert "own" in (tmp_path / "ids.txt").read_text()


def test_mapped_shards_give_the_tokens_of_plain_reads(make_bench, make_texts, write_jsonl):
    bench = make_bench([{"text": text} for text in make_texts(200)], pool={"shard_mb": 0.01})
    write_jsonl(bench.root / "law.jsonl", [{"text": text} for text in make_texts(50, "law")])
    mix = {"op": "mix", "source": {"paths": ["law.jsonl"]}, "share": 0.3}
    corpus = bench.build(mix, controls=(), shape=Shape(20, 4, 64)).corpus
    assert len(corpus.dataset.pools) > 1 and len(bench.pool.shards) > 1
    cuts = np.sort(np.random.default_rng(0).integers(corpus.shape.tokens, size=(400, 2)), axis=None)
    spans = corpus.stream.select(cuts.reshape(-1, 2))
    assert {1, 6, 7, 20} <= set(spans.lengths)
    assert np.array_equal(token_export._mapped_reader(corpus)(spans), corpus.dataset.read(spans))

    for shard in bench.pool.folder.glob("tokens/*.bin"):
        shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(InputError, match="cut off"):
        export_corpus(corpus, bench.root / "a.npy")
    assert not (bench.root / "a.npy").exists()
