"""`shadows compare STUDY...`: parts of one study must give what the whole gives."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import benchmark_shadows as shadows
from diagnostics.effects.config import ComparisonConfig
from diagnostics.runs.design import Declaration
from diagnostics.runs.record import Expected
from pipeline.cli import build_app
from pipeline.config.params import write_params
from pipeline.layout import Layout, Run
from pipeline.stages.compare.stage import Spec
from pipeline.stages.specs import StoredSpec, write_spec
from shadows_core.errors import InputError
from shadows_core.schema import plain

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("studies")]

RELEASES = Path(__file__).parents[2] / "releases"
LOSS = "heldout_in_domain/bits_per_byte"
KEY = ["condition", "control", "metric", "step"]
ALL = ("coverage", "lr_control", "repetition", "frequency")


@pytest.fixture(scope="module")
def trained(synthetic, tmp_path_factory):
    """The paper's four conditions with four seeds."""
    layout = Layout(tmp_path_factory.mktemp("trained"))
    for run in (Run(name, seed) for name in ALL for seed in range(4)):
        layout.view(run).mkdir(parents=True)
        (layout.view(run) / "view.json").write_text('{"pools": [{"identity": "text"}]}')
        write_spec(layout, "corpus", run, StoredSpec({"lineage": [run.condition]}, "code"))
    return synthetic.SyntheticStudy(layout.root, synthetic.design(4), seeds=4, layers=1)


@pytest.fixture
def study(trained, tmp_path):
    """Makes a study that has some of those runs, perhaps under other names."""

    def make(name, conditions=ALL, seeds=(0, 1), names=None, design=None):
        layout, names = Layout(shutil.copytree(trained.layout.root, tmp_path / name)), names or {}
        for old, new in names.items():
            for folder in [path for path in layout.root.rglob(old) if path.is_dir()]:
                for file in [*folder.rglob("*.csv"), *folder.rglob("run.json")]:
                    text = file.read_text()
                    file.write_text(
                        text.replace(f",{old},", f",{new},").replace(f'"{old}"', f'"{new}"')
                    )
                folder.rename(folder.with_name(new))
        design = design or [
            replace(
                one, name=names.get(one.name, one.name), control=names.get(one.control, one.control)
            )
            for one in trained.design
            if one.name in conditions
        ]
        runs = [
            Expected(names.get(old, old), seed, f"spec-{old}-{seed}", "code", "data")
            for old in conditions
            for seed in seeds
        ]
        spec = Spec(tuple(design), (), tuple(runs), ComparisonConfig(), {})
        write_spec(layout, "compare", None, StoredSpec(plain(spec), "code"))
        write_spec(layout, "report", None, StoredSpec({"labels": {}}, "code"))
        layout.conf.mkdir()
        for path in (layout.graph, layout.conf / "config.yaml"):
            path.touch()
        return layout.root

    return make


def assert_same(found, expected):
    tables = (one.contrasts.sort_values(KEY, ignore_index=True) for one in (found, expected))
    pd.testing.assert_frame_equal(*tables)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_studies_that_share_their_baseline_count_it_once(study):
    whole = shadows.compare(study("whole"), "coverage")
    parts = [study("a", ALL[:3]), study("b", ("coverage", "frequency"))]
    assert_same(shadows.compare(parts, "coverage"), whole)

    renamed = study("c", ("coverage", "frequency"), names={"coverage": "base"})
    found = shadows.compare([parts[0], renamed], "base")
    assert_same(found, whole)
    assert "It is called base in" in " ".join(found.notes["message"])


def test_further_seeds_of_one_recipe_are_joined(study):
    two = ("coverage", "frequency")
    whole = shadows.compare(study("whole", two, range(4)), "coverage", fixed_seeds=True)
    for name, seeds in (("apart", (2, 3)), ("overlapping", (1, 2, 3))):
        parts = [study(f"first_{name}", two), study(name, two, seeds)]
        assert_same(shadows.compare(parts, "coverage", fixed_seeds=True), whole)


def test_any_condition_can_be_the_control_and_the_audit_follows(study):
    root = study("whole")
    usual, found = (shadows.compare(root, name) for name in ("coverage", "repetition"))
    before, after = (
        one.contrasts.query("metric == @LOSS and last").set_index("condition")["difference"]
        for one in (usual, found)
    )
    assert after["coverage"] == pytest.approx(-before["repetition"])
    assert after["frequency"] == pytest.approx(before["frequency"] - before["repetition"])
    assert set(found.contrasts["control"]) == {"repetition"}

    batches = Layout(root).run(Run("frequency", 0)) / "batches.csv"
    batches.write_text(batches.read_text().replace("coverage-0-50", "other"))
    with pytest.raises(
        InputError, match="1 batches outside its window are not those of repetition"
    ):
        shadows.compare(root, "repetition")


def test_the_baseline_of_a_study_without_the_control_is_set_against_it(study):
    whole = shadows.compare(study("whole", ("coverage", "frequency")), "coverage")
    alone = study("alone", ["frequency"], design=[Declaration("frequency")])
    assert_same(shadows.compare([study("a", ["coverage"]), alone], "coverage"), whole)
    faster = study("faster", ["lr_control"], design=[Declaration("lr_control")])
    with pytest.raises(InputError, match=r"learning_rate is 0\.003, but 0\.001 in coverage"):
        shadows.compare([study("b", ["coverage"]), faster], "coverage")


@pytest.mark.parametrize(
    ("seeds", "file", "change", "cause"),
    [
        ((1, 2), "runs/coverage/seed1/run.json", {"hashes": {"batches": "x"}}, "other batches"),
        ((1, 2), "runs/coverage/seed1/run.json", {"hashes": {"initial_weights": "x"}}, "start"),
        ((2,), "runs/coverage/seed2/run.json", {"settings": {"model": {"layers": 5}}}, "layers"),
        ((2,), "work/specs/corpus/coverage-2.json", {"settings": {"lineage": []}}, "operations"),
    ],
)
def test_other_runs_under_one_name_are_refused(study, seeds, file, change, cause):
    first, second = study("a", ALL[:2]), study("b", ALL[:2], seeds)
    edit(second / file, lambda content: [content[k].update(v) for k, v in change.items()])
    with pytest.raises(InputError, match=f"coverage is not the same in .*a and .*b: .*{cause}"):
        shadows.compare([first, second], "coverage")


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ([], {"control": "covrage"}, 'Did you mean "coverage"'),
        (["table.csv"], {}, "table.csv is no study"),
        ([], {"factor": "size"}, "--factor is for tables"),
        ([], {"out": "a/results"}, "a study's own results"),
    ],
)
def test_bad_input_is_refused(study, tmp_path, monkeypatch, more, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        shadows.compare([study("a", ALL[:2], [0]), *more], **{"control": "coverage", **options})


def stored(release, folder):
    with tarfile.open(RELEASES / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_stored_studies_give_their_stored_differences(release, tmp_path):
    first, second = (stored(release, tmp_path / name) for name in "ab")
    found = shadows.compare([first, second], "coverage")
    before = pd.read_csv(first / "results/tables/contrasts.csv").merge(found.contrasts, on=KEY)
    assert len(before) > 50
    assert before["difference_x"].tolist() == pytest.approx(before["difference_y"].tolist())
    assert len(found.training) == len(pd.read_csv(first / "results/tables/training.csv"))
    unknown = set(found.audit.query("status != 'passed'")["check"])
    assert unknown == ({"weights", "trunk"} if release == "0.1.0" else set())


def test_the_command_writes_the_audit_and_refuses_other_items_under_one_name(tmp_path):
    first, second, out = (
        stored("0.2.0", tmp_path / "a"),
        stored("0.2.0", tmp_path / "b"),
        tmp_path / "c",
    )
    words = ["compare", str(first), str(second), "--control", "coverage", "--out", str(out)]
    printed = CliRunner().invoke(build_app("compare"), words, catch_exceptions=False).output
    assert "Audit passed" in printed
    audit = json.loads((out / "audit.json").read_text())
    assert (audit["passed"], len(audit["runs"])) == (True, 3)

    reworded = {"prompt": "Another question"}
    edit(
        second / "work/tasks/facts/benchmark.json",
        lambda c: c["benchmark"]["items"][0].update(reworded),
    )
    with pytest.raises(InputError, match="scoring: facts has questions"):
        shadows.compare([first, second], "coverage", out=out)
    assert [path.name for path in out.rglob("*.*")] == ["audit.json"]


def test_an_imported_row_of_a_stored_study_keeps_its_waiver_and_its_divergence(tmp_path):
    root = stored("0.2.0", tmp_path)
    shutil.copytree(root / "runs/repetition/seed0", root / "lab")
    (root / "log.csv").write_text("step,loss,lr\n1,5,1\n4,4,1\n8,NaN,1\n")
    run = {"condition": "elsewhere", "checkpoints": "lab", "logs": "log.csv"}
    row = {"run": run, "files": {}, "unpaired": False, "metrics": [], "waive": ["learning_rate"]}
    row |= {"categories": {}, "tasks": "", "by_token": []}

    def add(content):
        spec = content["settings"]
        declared = {"name": "elsewhere", "control": "coverage", "operations": [], "imported": True}
        spec["design"].append(spec["design"][0] | declared)
        spec |= {"imported": [row], "imported_contrasts": [["elsewhere", "coverage"]]}

    edit(root / "work/specs/compare.json", add)
    found = shadows.compare(root, "coverage")
    checks = found.audit.query("condition == 'elsewhere'").set_index("check")
    assert set(checks.index[checks["status"] == "passed"]) == {
        *("checkpoints", "model", "tokenizer", "initial_weights")
    }
    assert checks.index[checks["waived"]].tolist() == ["learning_rate"]
    alphas = found.contrasts.query("metric == 'median_alpha'").set_index(["condition", "step"])
    assert alphas.loc["elsewhere", "difference"].to_dict() == pytest.approx(
        {4: alphas.loc[("repetition", 4), "difference"]}
    )
    assert set(found.verdicts.query("condition == 'elsewhere'")["stopped"]) == {"diverged"}


def test_the_direction_of_a_harness_task_wins_over_its_name_and_the_users_over_both(study):
    def direction(**flags):
        metrics = shadows.compare(root, "coverage", **flags).metrics.set_index("metric")
        return metrics.loc[LOSS, "direction"]

    root = study("a", ALL[:2])
    for folder in root.glob("work/scores/*/seed*"):
        row = f"{LOSS.replace('/', ',')},higher"
        (folder / "directions.csv").write_text(f"benchmark,metric,direction\n{row}\n")
    assert (direction(), direction(direction={LOSS: "lower"})) == ("higher", "lower")


def test_a_study_that_was_edited_since_it_ran_is_named(study):
    layout = Layout(study("a", ALL[:2]))
    write_params(layout, {})
    (layout.conf / "config.yaml").write_text("seeds: [7]")
    notes = shadows.compare(layout.root, "coverage").notes["message"]
    assert notes.str.contains("have changed since it was last run").sum() == 1
