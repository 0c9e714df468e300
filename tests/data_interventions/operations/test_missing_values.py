"""A value that only some documents have is refused, until `missing` says what to do."""

import json
import math
import sys
import types

import pandas as pd
import pytest

from data_interventions.config import Source
from data_interventions.corpus.view import Shape
from data_interventions.deduplicate import deduplicate
from data_interventions.operations.dedup import Dedup
from shadows_core.errors import InputError

TOP = {"op": "filter", "field": "score", "top": 0.3}
BLANKS = [{}, {"score": None}, {"score": math.nan}, {"score": " "}, {"score": "NaN"}]


@pytest.fixture(scope="module")
def half(bench, tmp_path_factory, make_texts):
    """Every second record has a score, a site and a domain. `known` has its number."""
    rows = [
        {"text": text, "n": n, "domain": None, **BLANKS[n // 2 % 5]}
        if n % 2
        else {"text": text, "n": n, "score": n, "site": n % 100, "domain": "ab"[n % 4 // 2]}
        for n, text in enumerate(make_texts(200))
    ]
    made = type(bench)(tmp_path_factory.mktemp("half"), rows, pool={"heldout_fraction": 1e-9})
    made.known = numbers(made)
    made.lacking = {n for n in made.known if n % 2}
    return made


def numbers(bench, *data):
    """Of all the records that these operations keep."""
    one = bench.build(*data, controls=(), shape=Shape(1, 1, 1))
    dropped = one.table("operations", action="dropped")
    size = bench.pool.tokens - sum(int(row["tokens"] or 0) for row in dropped)
    return {
        row["n"] for row in bench.build(*data, controls=(), shape=Shape(1, 1, size)).documents()
    }


@pytest.mark.parametrize(
    "operation",
    [
        TOP,
        {"op": "placebo", "of": [TOP]},
        {"op": "filter", "field": "score", "max": 150, "unit": "record"},
        {"op": "filter", "field": "site", "exclude": [2]},
        {"op": "filter", "field": "n", "top": 0.5, "per": "site"},
        {"op": "dedup", "field": "site"},
        {"op": "reweight", "weights": {"a": 1, "b": 2}},
        {"op": "repeat", "times": 2, "domains": ["a"]},
        {"op": "balance", "by": "domain"},
    ],
)
def test_it_is_refused_with_the_count_and_the_remedy_works(half, operation):
    counts = f"{len(half.lacking)} of the {len(half.known)} documents on offer have no value"
    with pytest.raises(InputError, match=f"{counts}.*missing: drop"):
        half.build(operation, controls=(), shape=Shape(2, 4, 64))
    if operation["op"] != "placebo":
        built = half.build(operation | {"missing": "drop"}, controls=(), shape=Shape(2, 4, 64))
        assert not half.lacking & {row["n"] for row in built.documents()}


def test_a_fraction_is_of_the_documents_that_have_a_value(half):
    scored = sorted(half.known - half.lacking)
    best = set(scored[-round(0.3 * len(scored)) :])
    assert numbers(half, TOP | {"missing": "drop"}) == best
    assert numbers(half, TOP | {"missing": "keep"}) == best | half.lacking
    assert half.lacking < numbers(half, {"op": "dedup", "field": "site", "missing": "keep"})


@pytest.mark.parametrize("nothing", [None, math.nan, pd.NA], ids=str)
def test_a_function_that_has_no_answer_for_some(half, monkeypatch, nothing):
    def small(document):
        return nothing if document.fields["n"] % 2 else document.fields["n"] < 99

    def matched(document):
        return document.fields["n"] < 99 or None

    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    module.small, module.matched = small, matched
    monkeypatch.setattr("data_interventions.operations.code_fingerprint", lambda _: str(nothing))
    for operation in (
        {"op": "mine.small"},
        {"op": "filter", "function": "mine.small", "include": [True]},
    ):
        with pytest.raises(InputError, match=f"{len(half.lacking)} of the {len(half.known)} doc"):
            half.build(operation, controls=())
    assert numbers(half, {"op": "mine.matched"}) == {n for n in half.known if n < 99}


def test_files_without_a_study(half, tmp_path):
    def kept(missing):
        settings, out = Dedup(field="site", missing=missing), tmp_path / "out.jsonl"
        deduplicate([half.root / "texts.jsonl"], out, settings, Source())
        return {json.loads(line)["n"] for line in out.read_text().splitlines()}

    with pytest.raises(InputError, match="100 of the 200 records have no value"):
        kept(None)
    assert kept("drop") == set(range(0, 100, 2))
    assert kept("keep") == kept("drop") | set(range(1, 200, 2))


def test_a_list_of_tags_is_not_taken_for_one_value(make_bench, make_texts):
    tags = (["spam", "ad"], ["fine"])
    bench = make_bench([{"text": t, "tags": tags[n % 2]} for n, t in enumerate(make_texts(60))])
    operation, small = {"op": "filter", "field": "tags"}, {"controls": (), "shape": Shape(1, 4, 64)}
    with pytest.raises(InputError, match=r"compare single values.*matches"):
        bench.build(operation | {"exclude": ["spam"]}, **small)
    kept = bench.build(operation | {"matches": "fine"}, **small).documents()
    assert {tuple(row["tags"]) for row in kept} == {("fine",)}


def test_clusters_are_not_set_for_text_that_is_balanced_by_domain(bench):
    with pytest.raises(InputError, match=r"clusters: the text has domains.*by: cluster"):
        bench.build({"op": "balance", "clusters": 4})
