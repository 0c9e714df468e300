import codecs
import random
import statistics
from collections import Counter

import numpy as np
import pytest

from data_interventions.config import Source
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.target import Target
from data_interventions.corpus.view import Shape
from data_interventions.pool.text_shards import read_documents
from data_interventions.pool.twins import HeldOutRecords
from data_interventions.sources.files import Files
from data_interventions.sources.twins import are_twins, show_twins
from shadows_core.errors import InputError

SIZES = {"heldout_fraction": 0.1, "document_bytes": 256, "validation_bytes": 1000}
SIZES["twins_by_id"] = True
BALANCED = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
SMALL = Shape(10, 4, 64)


def shuffled(text, seed=0):
    """A rewrite that shares no long run of words with its original."""
    words = text.split()
    random.Random(seed).shuffle(words)
    return " ".join(words)


def originals(make_texts, own=str, count=300):
    """Every tenth is cut into several pieces."""
    short, long = make_texts(count), make_texts(count, seed=1, words=(150, 200))
    return [{"id": own(n), "text": (short if n % 10 else long)[n]} for n in range(count)]


def rewritten(rows):
    return [{"id": row["id"], "text": shuffled(row["text"]), "twin": True} for row in rows[::-1]]


def stored(pool):
    return [d.fields for d in read_documents(pool, np.arange(pool.documents))]


@pytest.fixture(scope="module")
def study(bench, make_texts, write_jsonl, tmp_path_factory):
    rows, root = originals(make_texts, int), tmp_path_factory.mktemp("twins")
    write_jsonl(root / "twins.jsonl", rewritten(rows))
    return type(bench)(root, rows, pool=SIZES)


def replace(path="twins.jsonl", **settings):
    return {"op": "replace", "source": {"paths": [path]}, **settings}


def read(built, **steps):
    """The ids that the run reads as twins, and those that it reads as they are."""
    rows = built.documents(**steps)
    return tuple({int(r["id"]) for r in rows if bool(r.get("twin")) == side} for side in (1, 0))


def build(study, *data, **settings):
    built = study.build(*data, **{"controls": (), "shape": SMALL} | settings)
    built.cache = study.execution.cache
    return built


def test_a_share_of_whole_records_is_replaced_and_shares_are_nested(study):
    whole = Shape(study.pool.tokens * 97 // 100 // 64, 1, 64)
    earlier, ours = set(), {own["id"] for own in stored(study.pool)}
    for share in (0.25, 0.5, 1):
        built = build(study, replace(share=share), shape=whole)
        twins, others = read(built)
        assert not twins & others
        assert len(twins) / len(twins | others) == pytest.approx(share, abs=0.03)
        assert max(Counter(built.texts()).values()) == 1
        assert not earlier & others
        assert twins <= ours
        assert built.proof["heldout_twins"] == 0
        earlier = twins
    assert read(build(study, replace(share=0.5), seed=1, shape=whole))[0] != earlier


@pytest.mark.parametrize("copies", [0.3, 3])
def test_twins_of_another_length_come_once_within_the_same_budget(study, write_jsonl, copies):
    rows = [
        row
        | {
            "text": " ".join(shuffled(row["text"], n) for n in range(3))[
                : int(copies * len(row["text"]))
            ]
        }
        for row in rewritten(study.rows)
    ]
    write_jsonl(study.root / f"{copies}.jsonl", rows)
    control, built = build(study), build(study, replace(f"{copies}.jsonl"))
    assert built.summary["tokens"] == control.summary["tokens"]
    assert built.summary["max_exposures"] == 1
    twins, others = read(built)
    assert not others
    assert (len(twins) > len(read(control)[1])) == (copies < 1)


def test_outside_its_window_it_has_its_controls_batches(study):
    control = build(study, controls=(BALANCED,))
    built = build(study, replace(), window=(0.5, 1), controls=(BALANCED,))
    assert np.array_equal(built.batches()[:5], control.batches()[:5])
    assert not read(built, first=5)[1]


def test_it_goes_with_a_placebo_and_with_a_target(study):
    drop = {"op": "placebo", "of": [{"op": "filter", "field": "id", "top": 0.5}]}
    assert not read(build(study, drop, replace()))[1]
    target = Target(1e12, {"source": 5e11}, SMALL.tokens, 0)
    twice = build(study, replace(), target=target)
    assert not read(twice)[1]
    assert statistics.mode(Counter(twice.texts()).values()) == 2


def test_missing_and_doubled_twins_are_refused_until_the_user_chooses(study, write_jsonl):
    twins = rewritten(study.rows)
    write_jsonl(study.root / "even.jsonl", [row for row in twins if row["id"] % 2 == 0])
    with pytest.raises(InputError, match=r"have no twin.*\(ids: \d*[13579],.*missing: keep"):
        build(study, replace("even.jsonl"))
    kept, dropped = (read(build(study, replace("even.jsonl", missing=m))) for m in ("keep", "drop"))
    assert [{n % 2 for n in ids} for ids in (*kept, *dropped)] == [{0}, {1}, {0}, set()]
    write_jsonl(study.root / "two.jsonl", twins + [row | {"twin": False} for row in twins])
    with pytest.raises(
        InputError, match=r"in its source.*\+\+conditions.mine.data.0.doubled=first"
    ):
        build(study, replace("two.jsonl"))
    assert not read(build(study, replace("two.jsonl", doubled="first")))[1]
    assert not read(build(study, replace("two.jsonl", doubled="last")))[0]
    write_jsonl(study.root / "other.jsonl", [{"id": "x", "text": "Some text."}])
    with pytest.raises(InputError, match="shares no id"):
        build(study, replace("other.jsonl"))


@pytest.mark.parametrize(
    "op", [{"op": "mix", "share": 1, "max_passes": 9}, {"op": "insert", "times": 1}]
)
def test_no_operation_brings_in_a_twin_by_default(study, make_texts, write_jsonl, op):
    ours = {own["id"] for own in stored(study.pool)}
    short = [row | {"text": row["text"][:150]} for row in rewritten(study.rows)]
    write_jsonl(study.root / "short.jsonl", short)
    shape = Shape(study.pool.tokens // 1024, 8, 128)

    def ids(path, **source):
        built = build(study, op | {"source": {"paths": [path], **source}}, shape=shape)
        assert not built.proof.get("heldout_twins")
        return read(built)[0]

    assert ids("short.jsonl") == ours != set(range(300))
    assert ids("short.jsonl", group_field="_record") == set(range(300))
    # Such as questions in another language, whose words and lengths say nothing of the original.
    texts = make_texts(300, seed=2, words=(9, 20))
    write_jsonl(
        study.root / "far.jsonl", [{"id": n, "text": t, "twin": 1} for n, t in enumerate(texts)]
    )
    assert ids("far.jsonl") == ours


@pytest.mark.parametrize("paths", [("web.jsonl", "far.jsonl"), ("paired.jsonl",)])
def test_numbers_mark_twins_within_a_source_too(
    make_bench, make_texts, write_jsonl, tmp_path, paths
):
    web, far = (
        [{"id": n, "text": text} for n, text in enumerate(make_texts(150, domain))]
        for domain in ("news", "law")
    )
    write_jsonl(tmp_path / "web.jsonl", web)
    write_jsonl(tmp_path / "far.jsonl", far)
    write_jsonl(
        tmp_path / "paired.jsonl", [row for pair in zip(web, far, strict=True) for row in pair]
    )
    bench = make_bench(paths=paths, pool=SIZES)
    held = {document.fields["id"] for _, document in bench.groups().records().documents()}
    assert held
    assert {fields["id"] for fields in stored(bench.pool)} == set(range(150)) - held


@pytest.mark.parametrize(
    ("ours", "theirs", "study_field", "setting"),
    [
        (
            ["id"],
            ["own", "original_id"],
            None,
            "++conditions.mine.data.0.source.id_field=original_id",
        ),
        (["doc_id"], ["own", "doc_id"], None, "++conditions.mine.data.0.source.id_field=doc_id"),
        (["url"], ["url"], "url", "++conditions.mine.data.0.source.id_field=url"),
        (["own", "doc_id"], ["doc_id"], None, " source.id_field=doc_id"),
    ],
)
def test_twins_that_another_field_pairs_are_refused_until_it_is_named(
    make_bench, make_texts, write_jsonl, tmp_path, ours, theirs, study_field, setting
):
    def rows(names, domain):
        """`own` is an `id` that numbers the rows, and pairs nothing."""
        return [
            {"text": text, "n": n, "twin": domain == "law"}
            | dict(("id", (n + 7) % 100) if name == "own" else (name, n) for name in names)
            for n, text in enumerate(make_texts(100, domain))
        ]

    write_jsonl(tmp_path / "twins.jsonl", rows(theirs, "law"))
    bench = make_bench(rows(ours, "news"), pool=SIZES, id_field=study_field)
    mix = {"op": "mix", "share": 1, "max_passes": 9, "source": {"paths": ["twins.jsonl"]}}
    for operation in (mix, replace()):
        with pytest.raises(InputError, match="may hold twins") as refusal:
            build(bench, operation)
        assert setting in str(refusal.value)
    if setting.startswith("++"):
        mix["source"]["id_field"] = theirs[-1]
    else:
        bench = make_bench(bench.rows, "named", pool=SIZES, id_field=theirs[-1])
        mix["source"]["paths"] = ["../twins.jsonl"]
    seen = {row["n"] for row in build(bench, mix, shape=Shape(80, 4, 64)).documents()}
    assert seen == {fields["n"] for fields in stored(bench.pool)} != set(range(100))


@pytest.mark.parametrize("way", ["replace", "mix", "source.mix"])
def test_no_twin_brings_back_a_test_item_in_other_words(
    make_bench, make_texts, write_jsonl, tmp_path, way
):
    """The item is the start of a long record, whose short twin takes the place of its middle."""
    rows = originals(make_texts, "page-{}".format, 100)
    twins = [row | {"text": row["text"][:200]} for row in rewritten(rows)]
    write_jsonl(tmp_path / "twins.jsonl", twins)
    mix = {"twins": Source(paths=("twins.jsonl",), weight=0.5)} if way == "source.mix" else {}
    bench = make_bench(rows, pool=SIZES, mix=mix)
    long = {f["id"] for f in stored(bench.pool)} & {row["id"] for row in rows[::10]}
    items = [" ".join(row["text"].split()[:14]) for row in rows if row["id"] in long]
    write_jsonl(tmp_path / "benchmarks/quiz/test.jsonl", items)
    data = {
        "replace": [replace()],
        "mix": [{"op": "mix", "share": 0.5, "max_passes": 9, "source": {"paths": ["twins.jsonl"]}}],
    }.get(way, [])
    built = build(bench, *data, benchmarks=tmp_path / "benchmarks", shape=Shape(14, 4, 64))
    seen = {(row["id"] in long, bool(row.get("twin"))) for row in built.documents()}
    assert seen >= {(True, False), (False, True)}
    assert (True, True) not in seen


def test_the_proof_finds_twins_that_were_let_through(
    make_bench, make_texts, write_jsonl, tmp_path, monkeypatch
):
    rows = originals(make_texts, "page-{}".format, 100)
    others = [row | {"text": text} for row, text in zip(rows, make_texts(100, "law"), strict=True)]
    write_jsonl(tmp_path / "twins.jsonl", others)
    bench = make_bench(rows, pool=SIZES)
    mix = {"op": "mix", "share": 1, "max_passes": 9, "source": {"paths": ["twins.jsonl"]}}
    assert build(bench, mix, shape=Shape(30, 4, 64)).proof["heldout_twins"] == 0
    monkeypatch.setattr(HeldOutRecords, "sources_with_twins", lambda *_: [])
    leaky = build(bench, mix, shape=Shape(30, 4, 64))
    ours = {own["id"] for own in stored(bench.pool)}
    leaked = {row["id"] for row in leaky.documents()} - ours
    assert leaky.proof["heldout_twins"] == len(leaked) > 0


@pytest.mark.parametrize("own", [int, "page-{}".format])
@pytest.mark.parametrize("paths", [(), ("web.jsonl", "twins.jsonl"), ("both.jsonl",)])
def test_the_studys_sources_hold_twins_out_together(
    make_bench, make_texts, write_jsonl, tmp_path, own, paths
):
    rows = originals(make_texts, own, 150)
    write_jsonl(tmp_path / "web.jsonl", rows)
    write_jsonl(tmp_path / "twins.jsonl", rewritten(rows))
    mix = {name: Source(paths=(f"{name}.jsonl",)) for name in ("web", "twins")}
    write_jsonl(tmp_path / "both.jsonl", [rows[-1], *rows[:-1], *rewritten(rows)])
    source = {"paths": paths} if paths else {"mix": mix}
    bench = make_bench(pool=SIZES, **source)
    held = {document.fields["id"] for _, document in bench.groups().records().documents()}
    scored = (bench.pool.folder / "heldout" / "in_domain.jsonl").read_text()
    assert {row["id"] for row in rows if row["text"] in scored} <= held
    assert {fields["id"] for fields in stored(bench.pool)} == {row["id"] for row in rows} - held
    assert build(bench).proof["heldout_twins"] == 0
    assert show_twins(*[bench.source.sources()] * 2, Files(tmp_path))


@pytest.mark.parametrize(("names", "by_id"), [("ab", False), ("abcdefgh", True)])
def test_sources_that_only_number_their_records_alike_lose_nothing_if_that_would_be_much(
    make_bench, make_texts, write_jsonl, tmp_path, names, by_id
):
    """Nor do those of an earlier study, whose tokens must stay."""
    for seed, name in enumerate(names):
        rows = [{"id": n, "text": text} for n, text in enumerate(make_texts(100, seed=seed))]
        write_jsonl(tmp_path / f"{name}.jsonl", rows)
    mix = {name: Source(paths=(f"{name}.jsonl",)) for name in names}
    bench = make_bench(mix=mix, pool=SIZES | {"twins_by_id": by_id})
    held = list(bench.groups().records().documents())
    assert bench.pool.documents + len(held) == 100 * len(names)
    assert not show_twins(mix, mix, Files(tmp_path))


def test_twins_show_in_words_or_in_length_and_seldom_by_chance(make_texts):
    texts = make_texts(400)
    for rewrite in (shuffled, lambda text: codecs.encode(text, "rot13")):
        assert are_twins([(rewrite(text), n) for n, text in enumerate(texts[:12])], texts[:40])
    rng = random.Random(0)
    chance = [
        are_twins(list(zip(rng.sample(texts[40:], size), range(size), strict=True)), texts[:40])
        for size in [3, 10, 30] * 50
    ]
    assert not any(chance)
