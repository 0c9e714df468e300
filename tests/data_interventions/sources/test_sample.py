"""Every record has the same chance, however the corpus is laid out."""

import gzip
import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import stats

from data_interventions.config import Source
from data_interventions.corpus.target import real_sizes
from data_interventions.pool.build import joined_pool
from data_interventions.pool.estimate import estimate_size
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources import sample
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint, list_parts, sample_of
from data_interventions.sources.sample import chances, pivotal
from shadows_core import locations
from shadows_core.errors import InputError
from shadows_core.schema import parse


def write(folder, sizes, suffix=".jsonl", group=7, text=lambda n: "word " * 8):
    """Shards with these numbers of records, which are numbered through."""
    folder.mkdir(exist_ok=True)
    for shard, numbers in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
        rows = [{"id": n, "row": row, "text": text(n)} for row, n in enumerate(numbers.tolist())]
        path, lines = folder / f"{shard:03}{suffix}", "\n".join(map(json.dumps, rows)).encode()
        if suffix == ".parquet":
            parquet.write_table(pa.Table.from_pylist(rows), path, group, write_statistics=False)
        else:
            path.write_bytes(gzip.compress(lines, 1) if suffix.endswith(".gz") else lines)


def taken(source, root, part_bytes=1e9):
    parts, ids = list_parts(source, Files(root), "source", part_bytes), []
    for part in parts:
        for document, _ in part.read(DocumentReader(source, "source", is_quiet=True)):
            assert document.row == document.fields["row"]
            ids.append(document.fields["id"])
    return ids


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=60), st.integers(1, 70), st.integers())
def test_any_run_of_files_gets_its_due(sizes, count, seed):
    own = chances(sizes, 0, count)
    if np.count_nonzero(sizes) > count:
        assert sum(own) == pytest.approx(count)
    else:
        assert all(chance == 1 for chance, size in zip(own, sizes, strict=True) if size)
    is_chosen = np.bincount(pivotal(own, random.Random(seed)), minlength=len(own))
    assert np.abs(np.cumsum(is_chosen - np.array(own))).max() < 1 + 1e-9


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_each_record_is_taken_as_often_as_a_fair_coin_would(tmp_path, suffix):
    sizes, share, seeds = [1, 90, 3, 20, 2, 45, 8, 1, 30, 5], 0.15, 400
    write(tmp_path / "web", sizes, suffix)
    source = Source(paths=("web",), sample=share, sample_spread=3)
    found = [n for s in range(seeds) for n in taken(replace(source, sample_seed=s), tmp_path)]
    counts = np.bincount(found, minlength=sum(sizes))
    # Over seeds, each record's count is binomial, though records of one file go together.
    tails = np.minimum(
        stats.binom.cdf(counts, seeds, share), stats.binom.sf(counts - 1, seeds, share)
    )
    assert 2 * tails.min() * len(counts) > 0.001
    assert counts.mean() == pytest.approx(seeds * share, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_sorted_domains_keep_their_shares_and_a_repeating_layout_sets_no_trap(seed):
    sizes = [10] * 5000 + [400] * 75 + [1] * 20000  # half, three tenths and a fifth of the bytes
    chosen = pivotal(chances(sizes, 1e-4, 100), random.Random(seed))
    assert Counter(sizes[n] for n in chosen) == {10: 50, 400: 30, 1: 20}
    chosen = pivotal(chances([1] * 3000, 1e-4, 100), random.Random(seed))
    assert min(np.bincount(np.array(chosen) % 3, minlength=3)) > 15


def test_the_sample_depends_on_the_seed_and_not_on_order_workers_or_place(tmp_path):
    write(tmp_path / "web", [20] * 30)
    source = Source(paths=("web",), sample=0.1, sample_spread=8)
    ids = taken(source, tmp_path)
    assert len({n // 20 for n in ids}) == 8
    assert taken(source, tmp_path, part_bytes=1) == ids
    assert taken(replace(source, paths=("web/02*", "web/01*", "web/00*")), tmp_path) == ids
    (tmp_path / "web").rename(tmp_path / "moved")
    assert taken(replace(source, paths=("moved",)), tmp_path) == ids
    assert taken(replace(source, paths=("moved",), sample_seed=1), tmp_path) != ids
    assert taken(replace(source, paths=("moved",), sample=1.0), tmp_path) == list(range(600))


def test_only_the_files_that_are_read_count_by_content(tmp_path):
    write(tmp_path / "web", [20] * 30)
    source, files = Source(paths=("web",), sample=0.1, sample_spread=8), Files(tmp_path)
    before, read = content_fingerprint(source, files, "k"), sample_of(source, files, "k").files
    for path in sorted((tmp_path / "web").iterdir(), key=read.__contains__):
        path.write_text(path.read_text().replace("word", "ward"))
        assert (content_fingerprint(source, files, "k") != before) == (path in read)


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz", ".parquet"])
def test_a_number_of_documents_or_tokens_gives_about_its_share(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(sample, "_PROBED_BYTES", 2**16)
    sizes, rng = [1500, 100] * 10, np.random.default_rng(0)
    write(tmp_path / "web", sizes, suffix, 200, lambda _: rng.bytes(100).hex())
    for size in ("1600documents", "8e4tokens"):
        source, files = Source(paths=("web",), sample=size), Files(tmp_path, tmp_path / "cache")
        assert sample_of(source, files, "source").share == pytest.approx(0.1, rel=0.1)
    assert sample_of(replace(source, sample="1e9tokens"), files, "source").share == 1


@pytest.mark.xdist_group("s3")
def test_of_parquet_in_a_bucket_little_more_than_the_sample_is_downloaded(
    tmp_path, s3, bucket, monkeypatch
):
    rng, fetch, sizes = np.random.default_rng(0), locations._Ranges._fetch, []
    write(tmp_path / "web", [2000] * 2, ".parquet", 40, lambda _: rng.bytes(2000).hex())
    s3.put(f"{tmp_path}/web/", f"{bucket}/web", recursive=True)
    monkeypatch.setattr(locations._Ranges, "_fetch", lambda *a: sizes.append(a[2]) or fetch(*a))
    source = Source(paths=(f"{bucket}/web",), sample=0.04, sample_spread=4)
    assert taken(source, tmp_path) == taken(replace(source, paths=("web",)), tmp_path)
    assert sum(sizes) < 0.12 * sum(path.stat().st_size for path in (tmp_path / "web").iterdir())


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_a_sampled_pool_knows_the_real_size_and_joins_arrays_by_row(
    tmp_path, make_bench, make_texts, suffix
):
    texts = make_texts(3000)
    write(tmp_path / "web", [150] * 20, suffix, 10, texts.__getitem__)
    (tmp_path / "score").mkdir()
    for shard in range(20):
        np.save(tmp_path / f"score/{shard:03}.npy", np.arange(150) + 150 * shard)
    bench = make_bench(paths=("web",), sample=0.2, sample_spread=10, attributes=("score",))
    pool = joined_pool(bench.pool, bench.source, bench.config, bench.execution)
    documents = list(read_documents(pool, np.arange(pool.documents)))
    assert len(documents) == pytest.approx(600, rel=0.15)
    assert all(document.fields["score"] == document.fields["id"] for document in documents)

    whole = pool.tokens * sum(map(len, texts)) / sum(len(d.text) for d in documents)
    assert real_sizes(pool, {}).sum() == pytest.approx(whole, rel=0.15)
    assert real_sizes(pool, {"source": 1e9}).sum() == pytest.approx(1e9)
    everything = replace(bench.source, sample=None, sample_spread=100)
    part, all_ = (
        estimate_size(s, bench.config, Files(tmp_path)) for s in (bench.source, everything)
    )
    assert part.tokens == pytest.approx(0.2 * all_.tokens, rel=0.001)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"sample": size}, "such as 2e9tokens") for size in (0, -1, 5000, "2B", "0tokens")),
        ({"sample_seed": 1}, "does nothing without sample"),
        ({"sample": 0.1, "max_records": 5}, "only the start"),
        ({"sample": 0.1, "sample_spread": 0}, "1 or more"),
        ({"sample": 0.1, "name": "someone/texts"}, "choose the kind files"),
        ({"sample": "5documents", "kind": "tokens"}, "in tokens"),
    ],
)
def test_a_sample_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        parse(Source, settings, "source")
