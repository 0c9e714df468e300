"""What attributes and twins change in a study's specs, and what `configure` says of fields."""

import json

import pytest

import benchmark_shadows as shadows
from data_interventions.attributes import names
from data_interventions.sources.builtin import sotu_files, sotu_records
from pipeline.config.params import load_study
from pipeline.layout import Layout
from pipeline.stages.resolve import resolve
from shadows_core.errors import InputError

TOP = "+conditions.top={data:[{op:filter,field:%s,top:0.5}]}"


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def study(tmp_path):
    study = shadows.Study.create(tmp_path / "study", blank=True)
    rows = [{"id": f"p{n}", "text": f"Page {n}.", "meta": {"year": 1}} for n in range(300)]
    write(study.root / "web/tier=a/0.jsonl", [*rows, {"id": "last", "text": "End.", "rare": 1}])
    write(study.root / "scores.jsonl", [{"id": "p0", "attributes": {"quality": []}}])
    return study.configure("preset=smoke", "seeds=[0]", "source=files", "source.paths=[web]")


def specs(study, *overrides):
    layout = Layout(study.configure(*overrides).root)
    with layout.entered():
        found = resolve(load_study(layout)).specs
    return {(stage, run and run.condition): spec for (stage, run), spec in found.items()}


def changed(one, other):
    return {key for key in one if one[key] != other[key] and key[0] not in ("compare", "report")}


def test_attributes_outdate_only_the_corpora_that_read_fields(study):
    before = specs(study, TOP % "rare")
    assert "attributes" not in before["corpus", "top"].settings
    joined = specs(study, "source.attributes=[scores.jsonl]", "source.unmatched_ids=ignore")
    assert changed(before, joined) == {("corpus", "top")}
    write(study.root / "scores.jsonl", [{"id": "p0", "quality": 2}])
    assert changed(joined, specs(study)) == {("corpus", "top")}


def test_a_field_is_refused_only_if_no_record_can_have_it(study, monkeypatch, capsys):
    for name in ("rare", "Meta.year", "tier"):
        study.configure("+" + TOP % name)
    with pytest.raises(InputError, match=r'top\.data\.0\.field: .*"qualty".*mean "quality"'):
        study.configure("source.attributes=[scores.jsonl]", "+" + TOP % "qualty")
    monkeypatch.setattr(names, "_MOST_BYTES", 100)
    study.configure("+" + TOP % "rare")
    assert 'Warning: conditions.top.data.0.field: the first records have no field "rare"' in (
        capsys.readouterr().err
    )


def test_only_a_study_that_trained_on_twins_is_outdated(study):
    write(study.root / "twins.jsonl", [{"id": "p7", "text": "Another text."}])
    write(study.root / "other.jsonl", [{"id": "q7", "text": "Another text."}])
    mix = "+conditions.%s={data:[{op:mix,share:0.1,source:{paths:[%s.jsonl]}}]}"

    def marked(*overrides):
        return {key for key, s in specs(study, *overrides).items() if "corrections" in s.settings}

    assert marked(mix % ("a", "twins"), mix % ("b", "other")) == {("corpus", "a")}
    assert ("pool", None) in marked("+source.mix={more:{paths:[twins.jsonl]}}")


def test_the_pool_follows_only_what_gives_its_domains(study):
    own = specs(study, "source.domain_field=id")["pool", None]
    assert own == specs(study, "source.attributes=[scores.jsonl]")["pool", None]
    before = specs(study, "source.domain_field=quality")["pool", None]
    write(study.root / "scores.jsonl", [{"id": "p0", "quality": "high"}])
    assert before != specs(study)["pool", None]
    with pytest.raises(InputError, match=r'source\.domain_field: .*mean "quality"'):
        study.configure("source.domain_field=qualty")


@pytest.mark.long
def test_an_export_has_attributes_and_the_domains_that_they_give(make_study, tmp_path):
    study, texts = make_study(), [r.fields["text"] for r in sotu_records(sotu_files()[-12:])]
    texts = list(
        dict.fromkeys(line for text in texts for line in text.splitlines() if len(line) > 99)
    )
    write(study.root / "web.jsonl", [{"id": n, "text": text} for n, text in enumerate(texts)])
    rows = [{"id": n, "topic": "ab"[n % 2], "quality": n / 8} for n in range(len(texts))]
    write(study.root / "scores.jsonl", rows[::-1])
    source = ("source.paths=[web.jsonl]", "source.attributes=[scores.jsonl]")
    study.configure("preset=smoke", "source=files", *source, "source.domain_field=topic")
    study.repro("corpus@coverage-0")
    study.run("shadows", "corpus", "export", "coverage", "--out", tmp_path / "out.jsonl")
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert {(r["domain"], r["id"] % 2, r["quality"] * 8 - r["id"]) for r in found} == {
        ("a", 0, 0),
        ("b", 1, 0),
    }
    study.run(
        "shadows",
        "apply",
        "coverage",
        "web.jsonl",
        "--out",
        "kept",
        "--skip",
        "dedup",
        "--skip",
        "decontaminate",
    )
    assert (study.root / "kept/web.jsonl").read_bytes() == (study.root / "web.jsonl").read_bytes()
