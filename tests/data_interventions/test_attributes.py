import csv
import gzip
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_interventions import arrays
from data_interventions.attributes import join
from data_interventions.attributes.files import Attributes, span_score
from data_interventions.config import Source, SourceConfig
from data_interventions.corpus.view import Shape
from data_interventions.pool.build import build_pool, joined_pool
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.files import Files
from shadows_core.errors import InputError

SHARDS, ROWS = ("a/0", "a/1", "b/0"), 40
EMPTY, BROKEN, LONG = 3, 5, 7


@pytest.fixture(scope="module")
def corpus(bench, make_texts, write_jsonl, tmp_path_factory):
    """Each record has its number as `n`. In each shard one is empty, one broken and one long."""
    root = tmp_path_factory.mktemp("attributes")
    texts = iter(make_texts(len(SHARDS) * ROWS * 2))
    for shard, name in enumerate(SHARDS):
        rows = [{"id": n, "n": n, "text": next(texts)} for n in numbers(shard)]
        rows[EMPTY]["text"], rows[LONG]["text"] = "", " ".join(next(texts) for _ in range(30))
        path = write_jsonl(root / "documents" / "tier=gold" / f"{name}.jsonl", rows)
        lines = path.read_text().splitlines()
        lines[BROKEN] = "{broken"
        path.write_text("\n".join(lines))
    return type(bench)(root, paths=("documents",), skip_bad_rows=True, pool={"shard_mb": 0.004})


def numbers(shard=None):
    return range(len(SHARDS) * ROWS) if shard is None else range(shard * ROWS, (shard + 1) * ROWS)


def joined(bench, *paths, **settings):
    source = replace(bench.source, attributes=tuple(map(str, paths)), **settings)
    return joined_pool(Pool(bench.pool.folder), source, bench.config, bench.execution)


def fields(bench, *paths, **settings):
    pool = joined(bench, *paths, **settings)
    return [document.fields for document in read_documents(pool, np.arange(pool.documents))]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def scores(some=None, name="q"):
    return [{"id": str(n), name: n / 8} for n in (numbers() if some is None else some)]


@pytest.mark.parametrize("seed", range(4))
def test_any_order_split_and_format_gives_each_piece_its_score(corpus, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(join, "BATCH", 7)
    monkeypatch.setattr(arrays, "MEMORY_BYTES", 500)
    rng, rows = random.Random(seed), scores()
    rng.shuffle(rows)
    cuts = [0, *sorted(rng.sample(range(1, len(rows)), 2)), len(rows)]
    # The files have the names of the shards, and other records.
    for name, first, end in zip(SHARDS, cuts, cuts[1:], strict=False):
        suffix = rng.choice([".jsonl", ".jsonl.gz", ".parquet", ".csv"])
        write(tmp_path / f"{name}{suffix}", rows[first:end])
    found = fields(corpus, tmp_path)
    assert len(found) > len({own["n"] for own in found}) > 100
    assert all(float(own["q"]) == own["n"] / 8 and own["tier"] == "gold" for own in found)


def test_files_that_nearly_mirror_the_shards_lose_no_row(corpus, tmp_path):
    for shard, name in enumerate(SHARDS):
        write(tmp_path / f"{name}.jsonl", scores(numbers(shard)[1:]))
    write(tmp_path / "late.jsonl", scores(numbers()[::ROWS]))
    assert all(own["q"] == own["n"] / 8 for own in fields(corpus, tmp_path))


def test_dolma_sets_mirror_their_shards(corpus, tmp_path):
    for shard, name in enumerate(SHARDS):
        for tagger, spans in (("whole", lambda n: [[0, 9, n]]), ("none", lambda _: [])):
            rows = [{"id": n, "attributes": {tagger: spans(n)}} for n in numbers(shard)]
            write(
                tmp_path / tagger / f"{name}.jsonl.gz",
                [r for r in rows if r["id"] % ROWS != BROKEN],
            )
    source, files = replace(corpus.source, attributes=(str(tmp_path),)), corpus.execution.files
    shards = files.find(source.paths, "paths")
    attributes = Attributes.find(source, shards, files, "source")
    assert not attributes.loose
    assert [len(attributes.own[shard]) for shard in shards] == [2, 2, 2]
    assert all(own["whole"] == own["n"] and own["none"] is None for own in fields(corpus, tmp_path))
    write(tmp_path / "whole" / "c" / "0.jsonl", [{"id": "x", "attributes": {"whole": []}}])
    with pytest.raises(InputError, match=r"match no shard: 1 .*source\.unmatched_ids=ignore"):
        joined(corpus, tmp_path)


def test_several_spans_give_the_mean_by_length():
    assert span_score([[0, 30, 1.0], [30, 40, 0.0]]) == 0.75
    assert span_score([[0, 5, 0]]) == 0
    assert span_score(["a", "b", "c"]) == ["a", "b", "c"]


def test_dolmas_ids_count_with_their_source_or_their_shard(make_bench, make_texts, tmp_path):
    texts = iter(make_texts(60))
    for name in "xy":
        rows = [{"id": n, "source": name, "text": next(texts)} for n in range(30)]
        write(tmp_path / "documents" / f"{name}.jsonl", rows)
        write(tmp_path / "mirrored" / f"{name}.jsonl", [{"id": n, "of": name} for n in range(30)])
    rows = [{"id": n, "source": s, "attributes": {"of": s}} for n in range(30) for s in "yx"]
    write(tmp_path / "all.jsonl", rows)
    bench = make_bench(paths=("documents",))
    for path in ("all.jsonl", "mirrored"):
        assert all(own["of"] == own["source"] for own in fields(bench, path))


def test_arrays_count_the_rows_that_were_dropped(corpus, tmp_path):
    for shard, name in enumerate(SHARDS):
        own = np.array(numbers(shard))
        for folder in ("edu", "topics"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "edu" / f"{name}.npy", own.astype(np.float16))
        np.save(tmp_path / "topics" / f"{name}__logits.npy", np.eye(3)[own % 3])
        np.save(tmp_path / "topics" / f"{name}.name.npy", own.astype(str))
    for own in fields(corpus, tmp_path):
        assert own["edu"] == own["n"] == int(own["name"])
        assert own["topics__logits.argmax"] == own["n"] % 3
        assert own["topics__logits.1"] == (own["n"] % 3 == 1)
    for wrong, message in (
        (np.zeros(ROWS - 2), "has 38 rows"),
        (np.zeros(ROWS + 1), r"has 41 rows, and .* has 40"),
        (np.array([{}] * ROWS), "Pickles are never loaded"),
        (np.zeros((ROWS, 2, 2)), "shape"),
    ):
        np.save(tmp_path / "edu" / "a" / "1.npy", wrong)
        with pytest.raises(InputError, match=message):
            joined(corpus, tmp_path)


def test_doubled_and_unmatched_ids_are_refused_until_their_keys_are_set(corpus, tmp_path):
    read = [n for n in numbers() if n % ROWS != BROKEN]
    strays = [{"id": f"00{n}", "q": 0} for n in range(4)]
    path = write(tmp_path / "q.csv", [*scores(read), *strays, {"id": 10, "q": -1}])
    with pytest.raises(InputError) as refusal:
        joined(corpus, path)
    for words in (
        'doubled: 1 (such as "10"',
        "source.doubled_ids=first",
        'record: 4 (such as "000"',
    ):
        assert words in str(refusal.value)
    for choice, value in (("first", "1.25"), ("last", "-1")):
        found = fields(corpus, path, doubled_ids=choice, unmatched_ids="ignore")
        assert [own["q"] for own in found if own["n"] == 10] == [value]
    with pytest.raises(InputError, match=r'no record has a row there.*"0".*"000"'):
        joined(corpus, write(tmp_path / "other.csv", strays), unmatched_ids="ignore")


def test_records_that_are_not_read_leave_no_id_unmatched(make_bench, make_texts, tmp_path):
    bench = make_bench([{"id": n, "text": t} for n, t in enumerate(make_texts(99))], max_records=50)
    np.save(tmp_path / "row.npy", np.arange(99))
    found = fields(bench, write(tmp_path / "q.jsonl", scores(range(99))), "row.npy")
    assert all(own["row"] == own["id"] == own["q"] * 8 for own in found)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_sample_keeps_its_rows_and_ids(make_bench, make_texts, tmp_path, suffix):
    texts = make_texts(600)
    (tmp_path / "row").mkdir()
    for shard in range(6):
        own = range(100 * shard, 100 * shard + 100)
        rows = [{"id": n, "text": texts[n] if n % 9 else ""} for n in own]
        write(tmp_path / "documents" / f"{shard}.{suffix}", rows)
        write(tmp_path / "mirrored" / f"{shard}.jsonl", scores(own, "m"))
        np.save(tmp_path / "row" / f"{shard}.npy", np.array(own))
    write(tmp_path / "q.csv", scores(range(600)))
    found = fields(make_bench(paths=("documents",), sample=0.2), "row", "mirrored", "q.csv")
    assert 50 < len(found) < 200
    assert all(own["row"] == own["id"] == own["m"] * 8 == float(own["q"]) * 8 for own in found)


def test_one_name_never_stands_for_two_values(corpus, tmp_path):
    one, two = (write(tmp_path / f"{name}.jsonl", scores(name="n")) for name in ("one", "two"))
    with pytest.raises(InputError, match=r"own field.*source\.prefix_attributes=true"):
        fields(corpus, one)
    with pytest.raises(InputError, match=r'"n" twice.*source\.prefix_attributes=true'):
        fields(corpus, one, two)
    found = fields(corpus, one, two, prefix_attributes=True)
    assert all(own["one.n"] == own["two.n"] == own["n"] / 8 for own in found)
    copy = write(tmp_path / "copy.csv", [{"id": n, "n": n, "text": "x", "q": 1} for n in numbers()])
    assert all(own["n"] == own["id"] and "text" not in own for own in fields(corpus, copy))


def test_a_filter_follows_an_edit_and_nothing_is_tokenised(corpus, tmp_path, monkeypatch):
    def kept(rows, **settings):
        monkeypatch.setattr(corpus, "pool", joined(corpus, write(tmp_path / "q.jsonl", rows)))
        operation = {"op": "filter", "field": "q", "min": 7.5, **settings}
        built = corpus.build(operation, controls=(), shape=Shape(4, 2, 64))
        return {row["n"] for row in built.documents()}

    tokenised = set(corpus.execution.cache.glob("tokens/*/*"))
    assert min(kept(scores())) >= 60
    assert max(kept([row | {"q": 15 - row["q"]} for row in scores()])) <= 60
    with pytest.raises(InputError, match=r'no value for "q".*\(ids: 1\d\d.*missing: drop'):
        kept(scores(range(100)))
    assert kept(scores(range(100)), missing="drop") <= set(range(60, 100))
    assert set(corpus.execution.cache.glob("tokens/*/*")) == tokenised


def test_an_empty_record_more_moves_the_rows_of_an_array(make_bench, make_texts, tmp_path):
    rows = [{"id": n, "text": text} for n, text in enumerate(make_texts(50))]
    np.save(tmp_path / "row.npy", np.arange(51))
    for shift, records in enumerate(([*rows, {"text": ""}], [{"text": ""}, *rows])):
        shutil.rmtree(tmp_path / "pool", ignore_errors=True)
        assert all(
            own["row"] == own["id"] + shift for own in fields(make_bench(records), "row.npy")
        )


@pytest.mark.xdist_group("s3")
def test_attributes_in_a_bucket(corpus, bucket, s3, tmp_path):
    for shard, name in enumerate(SHARDS):
        np.save(tmp_path / "one.npy", np.array(numbers(shard)))
        s3.pipe(f"{bucket}/edu/{name}.npy", (tmp_path / "one.npy").read_bytes())
        table = write(tmp_path / "one.parquet", scores(numbers(shard)))
        s3.pipe(f"{bucket}/scores/{name}.parquet", table.read_bytes())
    assert all(own["edu"] == own["q"] * 8 == own["n"] for own in fields(corpus, bucket))


@pytest.mark.parametrize("operation", [{"op": "mix", "share": 1}, {"op": "replace"}])
def test_an_operations_source_has_attributes_too(make_bench, make_texts, tmp_path, operation):
    def rows(domain):
        return [{"id": f"p{n}", "n": n, "text": t} for n, t in enumerate(make_texts(120, domain))]

    write(tmp_path / "more/kind=qa/0.jsonl", rows("law")[::-1])
    bench = make_bench(rows("news"))

    def kept(score, **settings):
        labels = [{"id": f"p{n}", "q": score(n), "topic": "ab"[n % 2]} for n in range(120)]
        write(tmp_path / "q.jsonl", labels)
        source = {"paths": ["more"], "attributes": ["q.jsonl"], **settings}
        data = (operation | {"source": source}, {"op": "filter", "field": "q", "min": 60})
        built = bench.build(*data, controls=(), shape=Shape(4, 2, 64))
        built.cache = bench.execution.cache
        found = built.documents()
        assert all(row["q"] == score(row["n"]) >= 60 and row["kind"] == "qa" for row in found)
        return found

    assert kept(lambda n: n)
    tokenised = set(bench.execution.cache.glob("tokens/*/*"))
    assert kept(lambda n: 119 - n)
    assert set(bench.execution.cache.glob("tokens/*/*")) == tokenised
    if operation["op"] == "mix":
        assert all(r["domain"] == "ab"[r["n"] % 2] for r in kept(int, domain_field="topic"))


def test_rows_are_not_joined_to_another_of_the_records_ids(make_bench, make_texts, tmp_path):
    rows = [{"id": n, "doc_id": 49 - n, "text": text} for n, text in enumerate(make_texts(50))]
    path = write(tmp_path / "q.jsonl", [{"doc_id": n, "q": n} for n in range(50)])
    with pytest.raises(InputError, match=r'by "doc_id".*source\.id_field=doc_id'):
        fields(make_bench(rows), path)
    assert all(
        f["q"] == f["doc_id"] for f in fields(make_bench(rows, "b", id_field="doc_id"), path)
    )


def test_an_array_is_named_after_its_folder_as_that_is_now(make_bench, make_texts, tmp_path):
    bench = make_bench(make_texts(50))
    (tmp_path / "scores/edu").mkdir(parents=True)
    np.save(tmp_path / "scores/edu/texts.npy", np.arange(50))
    assert "edu" in fields(bench, "scores")[0]
    (tmp_path / "scores/edu").rename(tmp_path / "scores/toxic")
    assert "toxic" in fields(bench, "scores")[0]


def test_keys_that_would_do_nothing_are_refused(tmp_path):
    with pytest.raises(InputError, match="nothing without attributes"):
        SourceConfig(unmatched_ids="ignore")
    source = Source(attributes=(str(write(tmp_path / "q.csv", [{"key": 1, "q": 2}])),))
    with pytest.raises(InputError, match=r"q\.csv line 2: it has no id.*source\.id_field="):
        join.Join(Attributes.find(source, [], Files(tmp_path), "source"))


@pytest.mark.parametrize("name", ["topic", "domain", "tier"])
def test_an_attribute_or_a_folder_gives_the_pool_that_a_field_gives(
    make_bench, make_texts, tmp_path, name
):
    rows = [{"id": n, "text": text} for n, text in enumerate(make_texts(120))]
    labels = [{"id": n, name: "ab"[n >= 90 if name == "tier" else n % 4 == 0]} for n in range(120)]
    write(tmp_path / "one/docs/tier=a/x/0.jsonl", rows[:90])
    write(tmp_path / "one/docs/tier=b/x/0.jsonl", rows[90:])
    paths = () if name == "tier" else (str(write(tmp_path / "labels.csv", labels[::-1])),)
    settings = {"domain_field": name, "pool": {"domain_bytes": 400, "shard_mb": 0.004}}
    bench = make_bench(folder="one", paths=("docs",), attributes=paths, **settings)
    plain = make_bench([a | b for a, b in zip(rows, labels, strict=True)], "two", **settings)

    def seen(bench, pool):
        documents = read_documents(pool, np.arange(pool.documents))
        held = (pool.folder / "heldout/in_domain.jsonl").read_text()
        return [(d.text, d.domain, d.fields[name]) for d in documents], held

    assert seen(bench, joined(bench, *paths)) == seen(plain, plain.pool)
    assert {d.domain for _, d in bench.groups().records().documents()} == {"a", "b"}

    tokenised = set((bench.execution.cache / "tokens").rglob("*"))
    more = (*paths, str(write(tmp_path / "scores.csv", scores())))
    source = replace(bench.source, attributes=more)
    again = build_pool(source, bench.config, tmp_path / "again", bench.execution)
    assert again.manifest == bench.pool.manifest
    assert tokenised and tokenised == set((bench.execution.cache / "tokens").rglob("*"))
    with pytest.raises(InputError, match='no record has a field or an attribute "topik"'):
        make_bench(folder="one", paths=("docs",), attributes=more, domain_field="topik")
