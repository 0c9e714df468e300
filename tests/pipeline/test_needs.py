import pytest

from pipeline.api.plan import plan
from pipeline.config.params import compose
from pipeline.config.study import parse_study
from pipeline.execution.estimate import Estimator
from pipeline.execution.graph import Node
from pipeline.execution.needs import needs_of_jobs
from pipeline.execution.slurm.script import job_script
from pipeline.execution.timetable import note_seconds
from pipeline.layout import Run
from pipeline.stages.pool import tokens_available
from shadows_core.formats import RUN
from shadows_core.schema import plain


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


SCORING = Node("evaluate@coverage-1", (), "new")


def minutes_to_score(study):
    return needs_of_jobs(study, [SCORING])[SCORING.name].minutes


def test_a_job_has_time_to_generate_the_answers_of_the_paper_preset(study_with):
    """MMLU-Pro alone has 12,032 answers. Say 500 tokens each, 64 at a time, and 30 ms a step."""
    study = study_with("preset=paper")
    checkpoints = len(study.training.checkpoint_steps)
    assert 60 * minutes_to_score(study) > checkpoints * 12_032 * 500 / 64 * 0.03


def test_longer_answers_are_expected_to_take_longer(study_with):
    def seconds(tokens):
        study = study_with("preset=paper", f"+benchmarks.gsm8k.max_new_tokens={tokens}")
        return Estimator(study, [SCORING], None, local=False).seconds(SCORING.name)

    assert seconds(2048) > 2 * seconds(16)


def test_scoring_without_a_gpu_is_not_timed_by_the_gpus_that_train(study_with):
    on_cpus = study_with("preset=gpu", "launcher.slurm.evaluate.gpus=0")
    assert minutes_to_score(on_cpus) > 10 * minutes_to_score(study_with("preset=gpu"))


def test_a_stage_that_found_its_work_done_shortens_no_later_limit(study_with):
    study = study_with("preset=gpu", "seeds=[0,1]")
    before, condition = minutes_to_score(study), study.conditions["coverage"]
    settings = plain({"training": condition.training, "model": condition.model})
    path = study.layout.run(Run("coverage", 0)) / "run.json"
    RUN.write(path, {"seconds": 100, "settings": settings})
    note_seconds(study.layout, "evaluate@coverage-0", 1)  # from the cache, or after a requeue
    assert minutes_to_score(study) == before
    note_seconds(study.layout, "evaluate@coverage-0", 60 * before)
    assert minutes_to_score(study) > 1.9 * before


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
