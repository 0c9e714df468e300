"""What a recipe does to records, against what the study's operations did."""

import itertools
import json
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from benchmark_shadows import ApplyRecipe
from data_interventions.apply.report import FALSE_ALARMS, differ, weight_lists
from data_interventions.config import Source
from data_interventions.corpus.target import Target
from data_interventions.pool.build import joined_pool
from shadows_core.errors import InputError
from shadows_core.hub import is_commit

TOP = {"op": "filter", "field": "quality", "top": 0.3}


def ids(documents):
    return {document.fields["id"] for document in documents}


def assert_as_in_the_study(made, result):
    assert 0 < len(ids(made.left)) < len(ids(made.offered))
    assert set(result.ids) & ids(made.offered) == ids(made.left)
    assert len(result.ids) == len(set(result.ids))


@st.composite
def filters(draw):
    own = {"op": "filter", "field": draw(st.sampled_from(["quality", "stars", "some", "_words"]))}
    own[draw(st.sampled_from(["top", "bottom"]))] = draw(st.sampled_from([0.35, 0.5, 0.77]))
    own["unit"] = (
        "record" if own["field"] == "_words" else draw(st.sampled_from(["record", "document"]))
    )
    own |= draw(st.sampled_from([{}, {"per": "domain"}, {"per": "meta.site"}]))
    own |= draw(st.sampled_from([{}, {}, {"min": 0.2}, {"exclude": [1, 0.5]}]))
    return own | {"missing": draw(st.sampled_from(["keep", "drop"]))}


@given(data=st.lists(filters(), min_size=1, max_size=2), seed=st.integers(0, 9), late=st.booleans())
def test_on_the_sample_it_keeps_the_records_that_the_study_kept(
    sample, frozen, applied, data, seed, late
):
    base = ({"op": "balance"},)
    made = frozen(sample, *data, seed=seed, base=base, window=(0.5 * late, 1.0))
    assert_as_in_the_study(made, applied(made, sample.file))


@pytest.mark.parametrize(
    "tests",
    [
        {"field": "quality", "min": 0.3, "max": 0.9},
        {"field": "domain", "include": ["LAW"]},
        {"field": "meta.site", "include": ["a", 3], "missing": "drop"},
        {"field": "text", "matches": "^b", "unit": "record"},
        {"field": "_bytes", "min": 120, "unit": "record"},
    ],
)
def test_filters_without_a_rank_do_so_too(sample, frozen, applied, tests):
    made = frozen(sample, {"op": "filter", **tests})
    assert_as_in_the_study(made, applied(made, sample.file))


def test_float32_columns_and_dates_are_judged_as_the_pool_saw_them(
    make_bench, make_records, frozen, applied, tmp_path
):
    table = pa.Table.from_pylist([{"id": r["id"], "text": r["text"]} for r in make_records(200)])
    table = table.append_column("quality", pa.array(np.arange(200) % 10 / 10, pa.float32()))
    table = table.append_column("day", pa.array(np.arange(200) % 3, pa.timestamp("s")))
    pq.write_table(table, tmp_path / "a.parquet")
    bench = make_bench(paths=("a.parquet",))
    for tests in ({"top": 0.25, "per": "day"}, {"min": 0.7}, {"max": 0.3}):
        made = frozen(bench, {"op": "filter", "field": "quality", **tests})
        result = applied(made, tmp_path / "a.parquet")
        result.ids = pq.read_table(result.out / "a.parquet")["id"].to_pylist()
        assert_as_in_the_study(made, result)


@pytest.fixture(scope="module")
def books(bench, make_texts, tmp_path_factory):
    """Records of about a dozen documents each."""
    texts, folder = make_texts(1200, words=(25, 40)), tmp_path_factory.mktemp("books")
    records = [
        {"id": n, "text": "\n\n".join(texts[n::120]), "domain": "ab"[n % 2]} for n in range(120)
    ]
    books = type(bench)(folder, records, pool={"document_bytes": 256, "heldout_fraction": 0.02})
    books.file = folder / "texts.jsonl"
    return books


@pytest.mark.parametrize("top", [0.2, 0.8])
def test_whole_records_have_as_much_text_as_the_pieces_that_the_study_kept(
    books, frozen, applied, top
):
    made = frozen(books, {"op": "filter", "field": "_words", "top": top, "per": "domain"})
    offered, left = Counter(), Counter()
    for sizes, documents in ((offered, made.offered), (left, made.left)):
        for document in documents:
            sizes[document.fields["id"]] += len(document.text)
    result = applied(made, books.file)
    for domain in (0, 1):
        own = sorted((n for n in offered if n % 2 == domain), key=lambda n: -left[n] / offered[n])
        kept = [n for n in own if n in result.ids]
        assert kept == own[: len(kept)]
        missed = sum(offered[n] for n in kept) - sum(left[n] for n in own)
        assert abs(missed) <= max(offered.values())
    assert "unit: record" in result.printed and "DRIFT" not in result.printed


@pytest.mark.parametrize("unit", ["document", "record"])
def test_a_models_scores_are_those_of_the_study(
    make_bench, make_records, write_jsonl, tiny_teacher, frozen, applied, tmp_path, unit
):
    records = [r for r in make_records(60) if unit == "record" or "\n" not in r["text"]]
    bench = make_bench(records, pool={"document_bytes": 256})
    made = frozen(bench, {"op": "filter", "model": tiny_teacher["model"], "top": 0.5, "unit": unit})
    result = applied(made, tmp_path / "texts.jsonl")
    assert_as_in_the_study(made, result)
    # Under other ids they are scored anew, and only the one at the cut-off may round the other way.
    renamed = write_jsonl(tmp_path / "new.jsonl", [r | {"id": f"+{r['id']}"} for r in records])
    assert len({own[1:] for own in applied(made, renamed).ids} ^ set(result.ids)) <= 1


@pytest.fixture(scope="module")
def corpus(make_records, write_jsonl, tmp_path_factory):
    """Other records of the sample's kind, in five shards."""
    folder, records = tmp_path_factory.mktemp("corpus"), make_records(3000, seed=1)
    for number in range(5):
        write_jsonl(folder / f"{number}.jsonl", records[number::5])
    return folder, records


def test_new_records_meet_each_domains_cut_off(sample, corpus, frozen, applied):
    made = frozen(sample, TOP | {"per": "domain"})
    edges = {
        domain: min(d.fields["quality"] for d in made.left if d.domain == domain)
        for domain in ("news", "law")
    }
    stored = json.loads(made.path.read_text())["steps"][0]["cutoffs"]
    assert {domain: cutoff["value"] for domain, cutoff in stored.items()} == edges
    result = applied(made, corpus[0])
    assert set(result.ids) == {r["id"] for r in corpus[1] if r["quality"] >= edges[r["domain"]]}
    assert [row.read for row in result.rows.values()] == [1500, 1500]
    assert "DRIFT" not in result.printed


def test_ties_keep_their_share_for_any_number_of_tasks(sample, corpus, frozen, applied):
    made = frozen(sample, {"op": "filter", "field": "stars", "top": 0.4, "unit": "record"})
    one, three = (applied(made, corpus[0], tasks=tasks) for tasks in (1, 3))
    assert one.files == three.files
    cutoff, stars = made.recipe.steps[0].cutoff, Counter(r["stars"] for r in one.records)
    offered = Counter(record["stars"] for record in corpus[1])
    assert (cutoff.value, set(stars), stars[3]) == (2, {2, 3}, offered[3])
    assert stars[2] / offered[2] == pytest.approx(cutoff.ties, abs=0.06)


def test_other_scores_and_unknown_domains_are_flagged(
    sample, corpus, frozen, applied, write_jsonl, tmp_path
):
    records = [r | {"quality": r["quality"] - 0.25 * (r["domain"] == "law")} for r in corpus[1]]
    records += [r | {"domain": "poems", "id": f"+{r['id']}"} for r in corpus[1][:200]]
    made = frozen(sample, TOP | {"per": "domain"})
    result = applied(made, write_jsonl(tmp_path / "a.jsonl", records))
    drifts = {domain: row.drift for domain, row in result.rows.items()}
    assert drifts == {"law": "keeps less than the sample", "news": "", "poems": "not in the sample"}
    edge = np.quantile([document.fields["quality"] for document in made.offered], 0.7)
    poems = [record["quality"] for record in result.records if record["domain"] == "poems"]
    assert min(poems) == pytest.approx(edge, abs=0.02)


@given(st.integers(1, 99), st.integers(1, 999), st.integers(1, 20))
def test_drift_is_the_chi_squared_test(ours, theirs, tests):
    p = chi2_contingency([[ours, 100 - ours], [theirs, 1000 - theirs]]).pvalue
    assert differ(ours / 100, 100, theirs / 1000, 1000, tests) == (p < FALSE_ALARMS / tests)


def test_a_record_without_a_value_is_refused(sample, frozen, applied, write_jsonl, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "quality": 2}, {"text": "b"}])
    with pytest.raises(InputError, match=r'a\.jsonl line 2: the record has no value for "quality"'):
        applied(frozen(sample, TOP), file)


@pytest.mark.parametrize("window", [(0.0, 1.0), (0.5, 1.0)])
def test_weights_become_rates_and_lists(sample, corpus, frozen, applied, window):
    made = frozen(sample, {"op": "reweight", "weights": {"News": 3, "law": 1}}, window=window)
    result, sizes = applied(made, corpus[0]), Counter()
    for record in result.records:
        sizes[record["domain"]] += len(record["text"])
    assert sizes["news"] / sizes.total() == pytest.approx(0.75, abs=0.03)
    assert result.rows["news"].written == result.rows["news"].kept == 1500
    assert "DRIFT" not in result.printed
    blend = (result.out / ".shadows/megatron.blend").read_text().split()
    assert blend == ["0.25", "law_text_document", "0.75", "news_text_document"]
    olmo = yaml.safe_load((result.out / ".shadows/olmo.yaml").read_text())["sources"]
    assert {one["source_name"]: one["target_ratio"] for one in olmo} == {"law": 0.25, "news": 0.75}


def test_weights_hold_for_what_a_filter_has_left(sample, corpus, frozen, applied):
    data = (TOP | {"top": 0.5}, {"op": "reweight", "weights": {"news": 1, "law": 1}})
    for window in ((0.0, 1.0), (0.5, 1.0)):
        rows = applied(frozen(sample, *data, window=window), corpus[0]).rows
        assert rows["law"].written / rows["news"].written == pytest.approx(1, abs=0.3)


def test_a_corpus_of_another_mix_is_flagged(sample, corpus, frozen, applied, write_jsonl, tmp_path):
    records = [r for n, r in enumerate(corpus[1]) if r["domain"] == "law" or n % 3 == 0]
    made = frozen(sample, {"op": "sample_mixture", "number": 1})
    result = applied(made, write_jsonl(tmp_path / "a.jsonl", records))
    assert all("% in the sample" in row.drift for row in result.rows.values())


def test_a_target_repeats_a_domain_as_the_real_run_would(sample, corpus, frozen, applied):
    target = Target(tokens=256e3, sizes={"news": 3e6, "law": 64e3}, proxy_tokens=2560, seed=0)
    made = frozen(sample, {"op": "reweight", "weights": {"news": 1, "law": 1}}, target=target)
    assert made.recipe.steps[0].domains["law"] == {"1": pytest.approx(1)}
    assert made.recipe.steps[0].domains["news"]["1"] < 0.1


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ({"op": "repeat", "times": 4}, {0: 0.75, 4: 0.25}),
        ({"op": "repeat", "times": 2.5, "share": 0.5}, {0: 0.3, 1: 0.5, 2: 0.1, 3: 0.1}),
        ({"op": "repeat", "times": 2, "domains": ["Law"]}, {0: 0.25, 1: 0.5, 2: 0.25}),
        ({"op": "random_removal", "fraction": 0.3}, {0: 0.3, 1: 0.7}),
    ],
)
def test_copies_come_in_the_studys_shares(sample, corpus, frozen, applied, operation, expected):
    result = applied(frozen(sample, operation), corpus[0])
    times = Counter(result.ids)
    found = Counter(times[record["id"]] for record in corpus[1])
    assert {n: count / 3000 for n, count in found.items()} == pytest.approx(expected, abs=0.03)
    assert all(one != other for one, other in itertools.pairwise(result.ids))
    assert "DRIFT" not in result.printed


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ({"op": "placebo"}, "a check of the study"),
        ({"op": "placebo", "of": [TOP]}, "a check of the study"),
        ({"op": "scramble"}, "a check of the study"),
        ({"op": "select_frequent"}, "fill this run"),
        ({"op": "replace_rare_words"}, "damages text"),
        ({"op": "repeat", "times": 3, "skew": 1}, "skew"),
        ({"op": "reweight", "weights": {"law": 1}, "to": {"news": 1}}, "change during training"),
        ({"op": "balance", "by": "cluster", "clusters": 2}, "clusters"),
    ],
)
def test_what_has_no_meaning_at_scale_is_refused_by_name(sample, frozen, operation, cause):
    with pytest.raises(InputError, match=f"mine.data.0: {operation['op']} cannot be .*{cause}"):
        frozen(sample, operation)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("method", [{}, {"method": "near"}, {"field": "url"}])
def test_of_the_samples_duplicates_the_one_stays_that_the_study_kept(
    make_bench, make_texts, write_jsonl, frozen, applied, tmp_path, method, seed
):
    texts = make_texts(80, words=(40, 60))
    records = [
        {
            "id": n,
            "text": texts[n % 80] + " Ba." * (n > 160),
            "url": n % 70,
            "quality": n * 37 % 211,
        }
        for n in range(200)
    ]
    for number in range(4):
        write_jsonl(tmp_path / f"corpus/{number}.jsonl", records[number::4])
    bench = make_bench(paths=("corpus",), pool={"heldout_fraction": 1e-9})
    made = frozen(bench, {"op": "dedup", **method}, TOP | {"top": 0.6}, seed=seed)
    # A held-out record is one more copy, of which the study knew nothing.
    seen = [record for record in records if record["id"] in ids(made.offered)]
    for number in range(4):
        write_jsonl(tmp_path / f"seen/{number}.jsonl", seen[number::4])
    assert_as_in_the_study(made, applied(made, tmp_path / "seen", tasks=3))


def test_near_duplicates_go_across_shards_but_not_texts_that_differ_in_numbers(
    sample, make_texts, write_jsonl, frozen, applied, tmp_path
):
    one, two, three = make_texts(3, seed=5, words=(200, 201))
    firsts = [one, f"{two} 1999", "Yes.", "No.", three]
    half = " ".join(three.split()[:130] + one.split()[:70])
    laters = [f"{one.upper()} Bada.", f"{two} 2024", "Maybe.", "yes.", half]
    for name, texts in (("a", firsts), ("b", laters), ("c", firsts)):
        write_jsonl(tmp_path / f"in/{name}.jsonl", texts)
    made = frozen(sample, {"op": "dedup", "method": "near"})
    results = [applied(made, tmp_path / "in", tasks=tasks) for tasks in (1, 3)]
    assert results[0].files == results[1].files
    assert [r["text"] for r in results[0].records] == [*firsts, f"{two} 2024", "Maybe.", half]
    assert results[0].rows[""].duplicates == 7
    loose = frozen(sample, {"op": "dedup", "method": "near", "threshold": 0.3})
    assert half not in [record["text"] for record in applied(loose, tmp_path / "in").records]


def test_test_items_go_and_held_out_records_are_judged_as_any(
    sample, make_texts, write_jsonl, frozen, applied, tmp_path
):
    item, other = make_texts(2, "code", words=(14, 15))
    write_jsonl(tmp_path / "tasks/quiz/test.jsonl", [item])
    write_jsonl(tmp_path / "tasks/allowed/test.jsonl", [other])
    overlap = sample.overlap(tmp_path / "tasks")
    made = frozen(sample, overlap=overlap, kept_overlap=frozenset(["allowed"]))
    words = item.split()
    divided = f"{'x ' * 80}{' '.join(words[:7])}\n\n{' '.join(words[7:])}{' y' * 80}"
    records = [{"id": n, "text": t} for n, t in enumerate([f"So: {item}", other, divided])]
    result = applied(made, write_jsonl(tmp_path / "a.jsonl", [*sample.rows, *records]))
    assert result.ids == [*(record["id"] for record in sample.rows), 1]
    assert len(ids(made.offered)) < len(sample.rows) and result.rows[""].test_items == 2


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "stars.txt").write_text("1 2")
    (path := tmp_path / "applied_ops.py").write_text(
        "def starred(document, allowed):\n"
        "    return str(document.fields['stars']) in open(allowed).read()\n"
        "def vowels(document):\n"
        "    return document.text.count('a') / len(document.text)\n"
        "def shout(document) -> str:\n"
        "    return document.text.upper()\n"
        "def some(document) -> str | None:\n"
        "    return None if len(document.text) % 3 else document.text\n"
    )
    yield path
    sys.modules.pop("applied_ops", None)


def test_functions_keep_and_rewrite_and_must_be_unchanged(
    make_bench, make_records, frozen, applied, own_module, tmp_path
):
    bench = make_bench(records := make_records(200), pool={"document_bytes": 256})
    data = [
        {"op": "applied_ops.starred", "allowed": "stars.txt"},
        {"op": "filter", "function": "applied_ops.vowels", "top": 0.5, "unit": "record"},
    ]
    made = frozen(bench, *data)
    assert_as_in_the_study(made, kept := applied(made, "texts.jsonl"))
    loud = applied(frozen(bench, *data, {"op": "applied_ops.shout"}), "texts.jsonl")
    assert loud.records == [r | {"text": r["text"].upper()} for r in records if r["id"] in kept.ids]
    for path in (tmp_path / "stars.txt", own_module):
        before = path.read_text()
        path.write_text(f"{before}\nX = 3\n")
        with pytest.raises(InputError, match=r"applied_ops\.starred, or a file that it reads"):
            applied(made, "texts.jsonl")
        path.write_text(before)


@pytest.mark.parametrize(
    "data",
    [
        [{"op": "applied_ops.some"}],
        [{"op": "filter", "field": "_words", "top": 0.3}, {"op": "applied_ops.shout"}],
    ],
)
def test_a_rewritten_record_has_just_the_pieces_that_the_study_had(
    books, frozen, applied, own_module, data
):
    made, whole = frozen(books, *data), frozen(books, *data[:-1])
    seen = ids(whole.offered)
    records = [r for r in applied(made, books.file).records if r["id"] in seen]
    expected = [d.text.upper() for d in whole.left if len(data) > 1 or len(d.text) % 3 == 0]
    words = Counter(" ".join(r["text"].upper() for r in records).split())
    assert words == Counter(" ".join(expected).split())


def test_a_fraction_of_duplicates_is_one_of_each_texts_copies(
    sample, frozen, applied, write_jsonl, tmp_path
):
    file = write_jsonl(tmp_path / "a.jsonl", ["One.", "Two."] * 500)
    result = applied(frozen(sample, {"op": "dedup", "fraction": 0.7}), file)
    copies = Counter(record["text"] for record in result.records)
    assert copies == pytest.approx({"One.": 150, "Two.": 150}, abs=35)


@pytest.mark.parametrize("kind", ["attributes", "twins"])
def test_ids_that_start_anew_in_each_shard_are_refused(
    make_bench, make_texts, write_jsonl, frozen, applied, tmp_path, monkeypatch, kind
):
    monkeypatch.chdir(tmp_path)
    records = [{"id": n, "text": text} for n, text in enumerate(make_texts(100))]
    write_jsonl(tmp_path / "more.jsonl", [{"id": n, "text": "So.", "edu": n} for n in range(100)])
    bench = make_bench(records, attributes=("more.jsonl",) * (kind == "attributes"))
    bench.pool = joined_pool(bench.pool, bench.source, bench.config, bench.execution)
    swap = {"op": "replace", "source": {"paths": ["more.jsonl"]}, "share": 0.1}
    made = frozen(bench, swap if kind == "twins" else TOP | {"field": "edu"})
    write_jsonl(tmp_path / "copy.jsonl", records)
    once = applied(made, "texts.jsonl").records
    assert applied(made, "texts.jsonl", "copy.jsonl").records == once * 2
    write_jsonl(tmp_path / "z.jsonl", [r | {"text": f"No {r['text']}"} for r in records[7:]])
    with pytest.raises(InputError, match=rf'93 records of .*z\.jsonl .*"7", .* its {kind}'):
        applied(made, "texts.jsonl", "z.jsonl")


def test_a_share_of_the_records_get_their_twins(
    make_bench, make_records, write_jsonl, frozen, applied, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    records = make_records(600)
    twins = [{"id": r["id"], "content": r["text"].upper(), "source": "model"} for r in records[20:]]
    write_jsonl(tmp_path / "twins/all.jsonl", twins[::-1])
    swap = {"op": "replace", "source": {"paths": ["twins"]}, "share": 0.4, "missing": "drop"}
    result = applied(frozen(bench := make_bench(records), swap), "texts.jsonl")
    assert [r | {"text": r["text"].lower()} for r in result.records] == records[20:]
    assert np.mean([r["text"].isupper() for r in result.records]) == pytest.approx(0.4, abs=0.06)
    with pytest.raises(InputError, match=r"data\.1: dedup cannot be applied"):
        frozen(bench, swap, {"op": "dedup"})


def test_sources_with_weights_of_their_own_are_applied_one_at_a_time(
    make_bench, make_texts, write_jsonl, frozen, tmp_path
):
    for name in ("news", "law"):
        write_jsonl(tmp_path / f"{name}.jsonl", make_texts(100, name))
    bench = make_bench(mix={name: Source(paths=(f"{name}.jsonl",)) for name in ("news", "law")})
    assert frozen(bench).recipe.weights == pytest.approx({"law": 0.5, "news": 0.5}, abs=0.1)
    weigh = {"op": "reweight", "by": "source", "weights": {"news": 4, "law": 1}}
    with pytest.raises(InputError, match="--source law or news"):
        frozen(bench, weigh)
    law, news = (
        frozen(bench, weigh, source=name).recipe.steps[0].copies for name in ("law", "news")
    )
    assert (law["1"], news["1"]) == pytest.approx((0.25, 1), abs=0.05)


def test_mixed_in_text_is_in_the_weights_and_is_not_copied(
    sample, make_texts, write_jsonl, frozen, applied, tmp_path
):
    code = write_jsonl(tmp_path / "code.jsonl", make_texts(20, "code"))
    made = frozen(sample, {"op": "mix", "name": "code", "source": {"paths": [code]}, "share": 0.25})
    assert made.recipe.weights["code"] == 0.25 and sum(made.recipe.weights.values()) == 1
    assert applied(made, sample.file).records == sample.rows


@pytest.mark.long
def test_a_model_of_the_hub_is_named_by_its_commit(make_bench, make_records, frozen, applied):
    bench = make_bench([record for record in make_records(50) if "\n" not in record["text"]])
    made = frozen(bench, {"op": "filter", "model": "distilbert/distilgpt2", "bottom": 0.5})
    assert is_commit(made.recipe.steps[0].settings["revision"])
    assert_as_in_the_study(made, applied(made, bench.root / "texts.jsonl"))


def test_the_step_in_a_pipeline_of_ones_own_gives_what_the_command_gives(
    sample, corpus, frozen, applied, write_jsonl, tmp_path
):
    ranked = {"op": "filter", "field": "stars", "top": 0.6, "per": "domain"}
    made = frozen(sample, ranked, {"op": "repeat", "times": 2}, base=({"op": "dedup"},))
    records = [{k: v for k, v in r.items() if k != "stars"} for r in (*sample.rows, *corpus[1])]
    write_jsonl(tmp_path / "in/a.jsonl", records[::2])
    write_jsonl(tmp_path / "in/b.jsonl", records[1::2])
    stars = [{"id": r["id"], "stars": r["stars"]} for r in (*corpus[1], *sample.rows)]
    scores = write_jsonl(tmp_path / "scores/all.jsonl", stars)
    with pytest.raises(InputError, match="deduplicated=True"):
        ApplyRecipe(made.path)
    pipeline = [
        JsonlReader(str(tmp_path / "in")),
        ApplyRecipe(made.path, attributes=[scores], deduplicated=True),
        JsonlWriter(str(tmp_path / "theirs"), compression=None),
    ]
    LocalPipelineExecutor(pipeline, tasks=2, workers=1, logging_dir=str(tmp_path / "logs")).run()
    lines = [
        line for path in (tmp_path / "theirs").iterdir() for line in path.read_bytes().splitlines()
    ]
    ours = applied(made, tmp_path / "in", attributes=[scores])
    assert Counter(json.loads(line)["id"] for line in lines) == Counter(ours.ids)
    assert len(ours.ids) > 1500 and all("stars" not in record for record in ours.records)


def test_domains_that_are_attributes_get_their_weights(
    make_bench, make_records, write_jsonl, frozen, applied, tmp_path
):
    records = make_records(400)
    labels = [{"id": r["id"], "topic": r.pop("domain")} for r in records]
    paths = (str(write_jsonl(tmp_path / "labels.jsonl", labels[::-1])),)
    bench = make_bench(records, attributes=paths, domain_field="topic")
    made = frozen(bench, {"op": "reweight", "weights": {"news": 1, "law": 0}})
    result = applied(made, tmp_path / "texts.jsonl")
    assert result.records == [r for r in records if r["id"].startswith("news")]
    assert [row.read for row in result.rows.values()] == [200, 200]


def test_the_baselines_dedup_is_told_and_can_be_left_out(
    sample, frozen, applied, write_jsonl, tmp_path
):
    made = frozen(sample, TOP, base=({"op": "dedup"},))
    file = write_jsonl(tmp_path / "a.jsonl", sample.rows * 2)
    once, twice = applied(made, file), applied(made, file, skip="dedup")
    assert "dedup (conditions.base.data.0), then filter" in once.printed
    assert "--skip dedup" in once.printed and "dedup was left out" in twice.printed
    assert twice.records == once.records * 2
    with pytest.raises(InputError, match="Give dedup or decontaminate"):
        applied(made, file, skip=["filter"])


def test_the_studys_arrays_are_not_taken_for_those_of_another_corpus(
    make_bench, make_records, write_jsonl, frozen, applied, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save(tmp_path / "texts.edu.npy", np.arange(100))
    bench = make_bench(make_records(100), attributes=("texts.edu.npy",))
    bench.pool = joined_pool(bench.pool, bench.source, bench.config, bench.execution)
    made = frozen(bench, TOP | {"field": "edu"})
    assert_as_in_the_study(made, applied(made, "texts.jsonl"))
    other = write_jsonl(tmp_path / "other/texts.jsonl", make_records(100, seed=1))
    with pytest.raises(InputError, match="joined by row"):
        applied(made, other)
    assert applied(made, other, attributes="texts.edu.npy").ids


@pytest.mark.long
def test_the_trainers_own_parsers_read_the_weights(tmp_path):
    megatron = pytest.importorskip("megatron.core.datasets.utils")
    olmo = pytest.importorskip("olmo_core.data.source_mixture")
    lists = weight_lists({"Art & Design": 1 / 3, "2019": 1 / 6, "": 0.25, "web/no": 0.25})
    prefixes, weights = megatron.get_blend_from_list(lists["megatron.blend"].split())
    assert len(set(prefixes)) == 4 and weights == pytest.approx([1 / 3, 1 / 6, 0.25, 0.25])
    (path := tmp_path / "olmo.yaml").write_text(lists["olmo.yaml"])
    (mixture := olmo.SourceMixtureList.from_yaml(path)).validate()
    assert [one.target_ratio for one in mixture.sources] == pytest.approx(weights)
    assert [f"{one.source_name}_text_document" for one in mixture.sources] == prefixes


@pytest.mark.xdist_group("s3")
def test_an_operations_source_may_lie_in_a_bucket(sample, frozen, applied, s3, bucket):
    twins = [{"id": row["id"], "text": row["text"].upper()} for row in sample.rows]
    s3.pipe(f"{bucket}/twins/0.jsonl", "\n".join(map(json.dumps, twins)).encode())
    source = {"source": {"paths": [f"{bucket}/twins"]}}
    made = frozen(sample, {"op": "replace", **source})
    assert all(document.text.isupper() for document in made.left)
    assert [r["text"] for r in applied(made, sample.file).records] == [t["text"] for t in twins]
    mixed = frozen(sample, {"op": "mix", "share": 0.5, **source}).left
    assert {document.text.isupper() for document in mixed} == {True, False}


@pytest.mark.parametrize("op", ["filter", "replace"])
def test_rows_in_a_file_of_retries_are_found_as_in_the_study(
    make_bench, make_texts, write_jsonl, frozen, applied, tmp_path, monkeypatch, op
):
    monkeypatch.chdir(tmp_path)
    records = [{"id": f"p{n}", "text": text} for n, text in enumerate(make_texts(100))]
    rows = [{"id": r["id"], "text": r["text"].upper(), "edu": n} for n, r in enumerate(records)]
    for number in range(2):
        write_jsonl(tmp_path / f"docs/{number}.jsonl", records[number::2])
        write_jsonl(tmp_path / f"more/{number}.jsonl", rows[number:90:2])
    write_jsonl(tmp_path / "more/retries.jsonl", rows[90:])
    bench = make_bench(paths=("docs",), attributes=("more",) * (op == "filter"))
    bench.pool = joined_pool(bench.pool, bench.source, bench.config, bench.execution)
    own = {"field": "edu", "min": 0} if op == "filter" else {"source": {"paths": ["more"]}}
    assert len(applied(frozen(bench, {"op": op, "missing": "drop", **own}), "docs").ids) == 100
