"""`target` from the command line to the specs and the plan."""

import tarfile
from pathlib import Path

import pytest

import benchmark_shadows as shadows
from pipeline.api.configure import configure
from pipeline.api.plan import plan
from pipeline.config.params import compose
from pipeline.config.study import parse_study
from pipeline.layout import Layout
from pipeline.stages.corpus import tokens
from shadows_core.errors import InputError
from shadows_core.schema import plain


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    return shadows.Study.create(tmp_path_factory.mktemp("target") / "study", blank=True).root


def specs_of(root, *overrides):
    study = parse_study(compose(root / "conf", overrides), root)
    return study, {str(run): tokens.specify(study, run) for run in study.runs}


def test_an_older_study_takes_a_target_with_no_plus_and_can_drop_it_again(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "releases/upgrade/0.1.0.tar.xz") as files:
        wanted = ("conf/", "params.yaml", "dvc.yaml", "text/")
        files.extractall(tmp_path, [f for f in files if f.name.startswith(wanted)], filter="data")
    with (layout := Layout(tmp_path)).entered():
        study = configure(layout, ["target.tokens=2e12"])
        assert tokens.specify(study, study.runs[0]).target.tokens == 2e12
        study = configure(layout, ["target.tokens=null"])
        assert "target" not in plain(tokens.specify(study, study.runs[0]))
        study = configure(
            layout, ["target.tokens=3e12", "target.sizes.a=1e9", "target.sizes={b:2}"]
        )
        assert plain(study.target) == {"tokens": 3e12, "sizes": {"a": 1e9, "b": 2}}


def test_each_cell_of_a_ladder_has_its_own_ratio_and_a_branch_its_trunks(blank):
    branch = "+conditions.late={start:{condition:coverage,at:0.8,seed:0}}"
    study, specs = specs_of(blank, "target.tokens=2e12", "ladder=laptop", branch)
    ratios = set()
    for run in study.runs:
        trunk = study.conditions[run.condition.replace("late", "coverage")]
        target = specs[str(run)].target
        assert target.ratio == trunk.training.tokens / 2e12
        assert target.seed == (0 if run.condition.startswith("late") else run.seed)
        ratios.add(target.ratio)
    assert len(ratios) == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("target.tokens=1000", "at least as long"),
        ("target.tokens=0", "1 token or more"),
        ("+target.sizes.source=1e9", "does nothing without target.tokens"),
        (
            "+conditions.a={data:[{op:mix,source:{kind:sotu},share:0.1,size:1e9}]}",
            "size does nothing without target.tokens",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(blank, override, message):
    with pytest.raises(InputError, match=message):
        specs_of(blank, override)


@pytest.mark.parametrize(
    ("overrides", "line"),
    [
        (["target.tokens=1e8"], None),  # the pool is repeated
        (["target.tokens=1e10", "+target.sizes.source=1e12"], "Tokens"),  # a sample is not
        (["target.tokens=2e12"], "Target"),
    ],
)
def test_plan_says_too_few_only_where_it_is_so(blank, overrides, line, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path))
    costs = plan(specs_of(blank, "training.steps=20000", "seeds=[0]", *overrides)[0]).costs
    assert [name for name, text in costs.items() if "TOO FEW" in text] == [line] * bool(line)
