"""Branches from end to end. The stages run in this process, in the order of the graph."""

import json
import shutil

import pandas as pd
import pytest

import benchmark_shadows as shadows
from pipeline.config.params import load_study
from pipeline.execution.stage import execute
from pipeline.layout import Layout
from pipeline.stages import specs
from pipeline.stages.resolve import resolve, write_specs

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("branches")]

TINY = (
    *("preset=smoke", "source.max_records=40", "model.layers=1", "comparison.figure_formats=[]"),
    *("training.steps=12", "training.checkpoints=[]", "training.schedule=constant"),
    "training.shuffle_rows=true",
)
FLAT = "training:{schedule:constant}"
LAST = "step12/model.safetensors"


def run(study, *overrides, until="report"):
    """Execute each stage whose spec is new."""
    layout = Layout(study.configure(*overrides).root)
    with layout.entered():
        loaded = load_study(layout)
        resolved = resolve(loaded)
        write_specs(loaded, resolved)
        stages = list(specs.STAGES)[: list(specs.STAGES).index(until) + 1]
        for (stage, one), spec in resolved.specs.items():
            if stage in stages and specs.last_executed(layout, stage, one) != spec:
                execute(layout, stage, one)


def folder(study, condition, seed=0):
    return study.root / f"runs/{condition}/seed{seed}"


def table(study, name):
    return pd.read_csv(study.root / f"results/tables/{name}.csv")


def record(study, condition, seed=0):
    return json.loads((folder(study, condition, seed) / "run.json").read_text())


def batches(study, condition, seed=0):
    return list(pd.read_csv(folder(study, condition, seed) / "batches.csv").hash)


def is_the_trunks_end(study, condition, trunk):
    ours, theirs = folder(study, condition), folder(trunk, "coverage")
    return (ours / LAST).read_bytes() == (theirs / LAST).read_bytes()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = shadows.Study.create(tmp_path_factory.mktemp("branches") / "trunk", blank=True)
    run(
        study,
        *(*TINY, "seeds=[0,1]", "+conditions.coverage.seeds=[0]"),
        f"+conditions.rest={{start:{{condition:coverage,at:0.5}},{FLAT}}}",
        "+conditions.arm={data:[{op:scramble}],window:[0.5,1],compare_to:rest}",
    )
    return study


def test_a_branch_that_changes_nothing_is_its_trunk(study):
    assert is_the_trunks_end(study, "rest", study)
    assert record(study, "arm")["branched_from"] == {"condition": "coverage", "step": 6}
    assert record(study, "arm")["shared_prefix"] == {"condition": "rest", "step": 9}
    assert set(table(study, "scores").query("condition == 'arm'").step) == {6, 12}
    assert list(table(study, "training").query("condition == 'arm' and seed == 0").step) == [
        *range(7, 13)
    ]


def test_seeds_that_share_a_trunk_vary_the_data_and_the_report_says_so(study):
    ours, theirs = (record(study, "rest", seed)["hashes"] for seed in (0, 1))
    assert [key for key in ours if ours[key] != theirs[key]] == ["batches"]
    assert set(table(study, "corpora").max_exposures) == {1}
    assert "own noise" in (study.root / "results/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "old", "check"),
    [
        ("run.json", lambda study: record(study, "arm")["start"]["losses"], "trunk"),
        (
            "run.json",
            lambda study: record(study, "arm")["hashes"]["initial_optimizer"],
            "initial_weights",
        ),
        ("batches.csv", lambda study: batches(study, "arm")[-1], "trunk"),
    ],
)
def test_the_audit_sees_another_start_and_a_replay(study, tmp_path, name, old, check):
    layout = Layout(shutil.copytree(study.root, tmp_path / "copy"))
    path = layout.root / "runs/arm/seed0" / name
    path.write_text(path.read_text().replace(old(study), batches(study, "coverage")[0]))
    with layout.entered(), pytest.raises(shadows.InputError, match="audit FAILED"):
        execute(layout, "compare", None)
    breaches = json.loads((layout.results / "audit.json").read_text())["breaches"]
    assert [(one["condition"], one["check"]) for one in breaches] == [("arm", check)]


def test_states_that_were_not_kept_are_trained_again_through_a_chain(study, tmp_path, capsys):
    copy = shadows.Study(shutil.copytree(study.root, tmp_path / "copy"))
    shutil.rmtree(Layout(copy.root).states)
    late = "+conditions.{}={{start:{{condition:rest,at:0.34}},seeds:[0],{}}}"
    run(copy, late.format("one", FLAT), late.format("two", "label:two"), until="train")
    assert capsys.readouterr().err.count("kept no state") == 2  # coverage at 6, and rest at 8
    assert is_the_trunks_end(copy, "one", study)
    assert not record(copy, "two")["start"]["stand_in"]

    early = "+conditions.three={start:{condition:coverage,at:0.25},seeds:[0]}"
    run(copy, early, "launcher.micro_batch_size=1", until="train")
    assert record(copy, "three")["start"]["stand_in"]


def test_a_branch_of_another_studys_run_has_its_state_and_reads_other_text(study, tmp_path):
    other = shadows.Study.create(tmp_path / "other", blank=True).configure(*TINY)
    start = f"+conditions.coverage.start={{study:'{study.root}',condition:rest,at:0.34,seed:0}}"
    for change, message in [
        ("model.hidden_size=16", "another size"),
        ("pool.tokenizer.vocab_size=300", "another tokenizer"),
    ]:
        with pytest.raises(shadows.InputError, match=message):
            other.configure(start, change)
    run(other, start, until="compare")
    ours = record(other, "coverage")
    assert (ours["first_step"], ours["steps"], ours["start"]["stand_in"]) == (8, 12, False)
    exposures = table(other, "exposures").set_index("part")
    assert list(exposures.exposures) == [1, 1] and exposures.unique_tokens["trunk"] == 8 * 8 * 64
    run(other, "+conditions.coverage.start.repeat=true", until="corpus")
    proof = pd.read_csv(other.root / "work/corpora/coverage/seed0/proof/corpora.csv")
    assert proof.max_exposures.item() == 2
