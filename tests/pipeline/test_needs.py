import pytest

from pipeline.api.plan import plan
from pipeline.config.params import compose
from pipeline.config.study import parse_study
from pipeline.execution.graph import Node
from pipeline.execution.needs import needs_of_jobs
from pipeline.execution.slurm.script import job_script
from pipeline.stages.pool import tokens_available


@pytest.fixture
def study_with(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    monkeypatch.setattr("data_interventions.sources.hub.file_sizes", None)  # no Hub is needed
    root = make_study().root
    return lambda *overrides: parse_study(compose(root / "conf", overrides), root)


@pytest.mark.parametrize("preset", ["gpu", "paper"])
def test_a_preset_has_twice_the_text_of_a_run_and_jobs_of_its_size(study_with, preset):
    study = study_with(f"preset={preset}")
    assert tokens_available(study).tokens > 2 * study.training.tokens
    names = ("pool", "corpus@coverage-0", "corpus@aligned-0", "train@coverage-0", "report")
    needs = needs_of_jobs(study, [Node(name, (), "new") for name in names])
    pool, coverage, aligned = (needs[name] for name in names[:3])
    script = job_script(study.layout, "pool", study.launcher, pool).text
    assert f"--mem={pool.gigabytes}G" in script
    if preset == "gpu":
        assert max(need.gigabytes for need in (pool, coverage, aligned)) < 32
        assert f"--time={pool.minutes}\n" in script
    else:  # the figures of docs/performance.md, for less text than this
        assert pool.gigabytes < coverage.gigabytes < aligned.gigabytes
        assert 60 < coverage.minutes < aligned.minutes
        assert pool.minutes * study.launcher.slurm.data.cpus > 155 * 60
        assert needs["train@coverage-0"].minutes > 1440
        assert "--time=1440\n" in script


def test_plan_knows_of_too_few_tokens_and_too_little_memory_before_anything_is_built(study_with):
    enough = plan(study_with("source=fineweb_edu", "launcher.slurm.data.memory=64G"))
    assert "TOO FEW" not in str(enough)
    assert "launcher.slurm gives" not in str(enough)
    assert "Scratch" not in plan(study_with()).costs
    short = ("source=fineweb_edu", "training.batch_size=1000000", "launcher.slurm.data.memory=2G")
    assert "TOO FEW" in (planned := plan(study_with(*short))).costs["Tokens"]
    assert any("corpus@" in line and "gives it 2G" in line for line in planned.warnings)
    assert "GB of disk for each corpus" in planned.costs["Scratch"]


def test_a_users_class_gets_more_memory_wherever_it_is_planned(study_with, tmp_path, monkeypatch):
    (tmp_path / "sized.py").write_text(
        "import dataclasses\n"
        "def keep(document): return True\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Keep:\n"
        "    def apply(self, draw, context): return draw\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    study = study_with(
        "preset=paper",
        "launcher.slurm.data.cpus=1",
        "+conditions.function={data:[{op:sized.keep}]}",
        "+conditions.whole={data:[{op:sized.Keep}],placebo:true}",
        "+conditions.other={base:coverage,data:[{op:repeat,times:2}],compare_to:whole}",
        "+conditions.cool={start:{condition:whole,at:0.5,steps:100},compare_to:null}",
        "+conditions.cooler={start:{condition:cool,at:0.5,steps:20},compare_to:null}",
    )
    conditions = ("coverage", "function", "whole", "whole_placebo", "other", "cool", "cooler")
    names = [f"corpus@{name}-0" for name in conditions]
    needs = needs_of_jobs(study, [Node(name, (), "new") for name in names])
    coverage, function, whole, placebo, other, cool, cooler = (needs[n].gigabytes for n in names)
    assert coverage <= function < whole / 3
    assert 135 < whole == placebo == other <= cool <= cooler
