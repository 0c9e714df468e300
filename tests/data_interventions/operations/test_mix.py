import json
import shutil

import numpy as np
import pytest

from data_interventions.config import Source
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.view import Shape
from data_interventions.pool.text_shards import read_documents
from shadows_core.errors import InputError


def test_mix_gives_another_source_its_exact_share_and_leaves_the_pool(
    bench, control, make_texts, write_jsonl, tmp_path
):
    other, before = make_texts(30, "code", seed=1), bench.pool.content
    path = write_jsonl(tmp_path / "other.jsonl", other + control.texts(10, 15))
    mix = {"op": "mix", "source": {"paths": [str(path)]}, "share": 0.25, "name": "other"}
    built = bench.build(mix, window=(0, 0.5))
    assert built.table("domains", part="window", source="other")[0]["share"] == "0.25"
    assert all(set(built.texts(step, step + 3)) & set(other) for step in range(8))
    assert built.summary["max_exposures"] == 1  # the texts that the control uses later stay out
    assert np.array_equal(built.batches()[10:], control.batches()[10:])
    assert type(bench.pool)(bench.pool.folder).content == before

    with pytest.raises(InputError, match=r"needs 4,608 tokens, and only [\d,]+ of"):
        bench.build(mix | {"share": 0.9})
    assert bench.build(mix | {"share": 1, "max_passes": 4}).summary["max_exposures"] in (2, 3)

    def identity():
        return Recipe("mine", (mix,)).steps(bench.execution.files)[0].fingerprint

    old = identity()
    write_jsonl(path, other)
    assert identity() != old


def test_mix_after_repeat_keeps_both_promises(bench, make_texts, write_jsonl, tmp_path):
    path = write_jsonl(tmp_path / "other.jsonl", make_texts(60, "code", seed=1))
    mix = {"op": "mix", "source": {"paths": [str(path)]}, "share": 0.5}
    rows = bench.build({"op": "repeat", "times": 4}, mix).table("exposures", part="window")
    assert {row["exposures"]: row["unique_tokens"] for row in rows} == {"1": "2560", "4": "640"}


def test_a_later_mix_dilutes_an_earlier_and_says_so(
    bench, make_texts, write_jsonl, tmp_path, capsys
):
    def mix(name, share, seed):
        path = write_jsonl(tmp_path / f"{name}.jsonl", make_texts(40, "code", seed=seed))
        return {"op": "mix", "source": {"paths": [str(path)]}, "share": share, "name": name}

    for first, expected in ((0.3, 0.21), (0.3 / 0.7, 0.3)):
        built = bench.build(mix("a", first, 1), mix("b", 0.3, 2))
        shares = [float(built.table("domains", part="window", source=n)[0]["share"]) for n in "ab"]
        assert shares == pytest.approx([expected, 0.3], abs=1 / 5120)
        assert f"data.0: its text is {expected} of the window" in capsys.readouterr().err
        assert len(built.table("operations", action="diluted")) == 1


@pytest.fixture
def twins(make_texts, write_jsonl, tmp_path):
    """Records, and a file with other words under the same ids."""
    rows = [{"id": n, "text": text} for n, text in enumerate(make_texts(200))]
    others = [
        {"id": n, "text": text} for n, text in enumerate(make_texts(200, "law", words=(4, 6)))
    ]
    write_jsonl(tmp_path / "twins.jsonl", others)
    return rows


def ids_in(pool):
    return {d.fields["id"] for d in read_documents(pool, np.arange(pool.documents))}


@pytest.mark.parametrize(
    "op", [{"op": "mix", "share": 1, "max_passes": 9}, {"op": "insert", "times": 1}]
)
def test_no_operation_brings_in_the_twin_of_a_held_out_record(make_bench, twins, op):
    sizes = {"heldout_fraction": 0.05, "domain_bytes": 3000, "validation_bytes": 1000}
    bench = make_bench(twins, group_field="id", pool=sizes)
    shutil.rmtree(bench.execution.cache)
    held = set(range(200)) - ids_in(bench.pool)
    scored = [
        json.loads(line)["text"]
        for path in bench.pool.folder.glob("heldout/*.jsonl")
        for line in path.read_text().splitlines()
    ]
    assert {row["id"] for row in twins if row["text"] in scored} == held

    def build(**source):
        operation = op | {"source": {"paths": ["twins.jsonl"], **source}}
        return bench.build(operation, controls=(), shape=Shape(11, 4, 128))

    def read(built):
        rows = map(json.loads, (bench.root / "twins.jsonl").read_text().splitlines())
        texts = set(built.texts())
        return {row["id"] for row in rows if row["text"] in texts}

    built = build(group_field="id")
    assert read(built) == set(range(200)) - held
    assert built.table("operations", reason="held out")[0]["documents"] == str(len(held))
    with pytest.raises(InputError, match=r"\+\+conditions.mine.data.0.source.group_field=_record"):
        build()
    assert read(build(group_field="_record")) == set(range(200))
    with pytest.raises(InputError, match="weight does nothing"):
        build(weight=2)


def test_groups_that_only_one_side_declares_are_refused(make_bench, twins):
    mix = {"op": "mix", "share": 0.1, "source": {"paths": ["twins.jsonl"], "group_field": "id"}}
    with pytest.raises(InputError, match=r"Set source\.group_field=id too"):
        make_bench(twins).build(mix)
    with pytest.raises(InputError, match=r"\+\+source\.mix\.twins\.group_field=id"):
        make_bench(twins, group_field="id", mix={"twins": Source(paths=("twins.jsonl",))})
