from pathlib import Path

import hydra
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import pipeline
from pipeline.commands import configure
from pipeline.config.params import load_study, read_params
from pipeline.layout import Layout
from shadows_core.errors import InputError

PROJECT = Path(pipeline.__file__).parent.parent


def test_the_committed_params_are_those_of_conf():
    assert load_study(Layout(PROJECT)).conditions


@pytest.mark.parametrize("preset", ["smoke", "laptop", "wide", "gpu", "paper"])
def test_every_preset_composes_and_validates_offline(study, preset):
    assert f"preset {preset}" in study.configure(f"preset={preset}")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("training.stpes=5", ["training.stpes", '"steps"']),
        ("+training.stpes=5", ["training.stpes", '"steps"']),
        ("trainnig.steps=5", ["trainnig", '"training"']),
        ("perset=smoke", ["perset", '"preset"']),
        ("preset=smok", ["smok", '"smoke"']),
        ("training.steps=many", ["training.steps", "integer"]),
        ("training.steps=2.5", ["training.steps", "integer"]),
        ("training.schedule=cosin", ["training.schedule", '"cosine"']),
        ("seeds=[1,1]", ["seeds", "different"]),
        ("seeds=3", ["seeds", "list"]),
        ("seeds=0,1", ["brackets"]),
        ("seeds=[0", ["seeds=[0"]),
        ("conditions.repetiton.window=[0,0.3]", ["conditions.repetiton", '"repetition"']),
        ("conditions.repetition.window=[0.5,0.2]", ["conditions.repetition.window", "start < end"]),
        ("conditions.repetition.window=[0,100]", ["conditions.repetition.window", "fractions"]),
        ("conditions.repetition.window=[0,0.0001]", ["conditions.repetition.window", "none of"]),
        ("+conditions.x={data:[{op:repaet}]}", ["conditions.x.data.0", '"repeat"']),
        ("+conditions.x={data:[{op:repeat,tims:2}]}", ["conditions.x.data.0.tims", '"times"']),
        ("+conditions.x={dat:[]}", ["conditions.x.dat", '"data"']),
        ("+conditions.x={compare_to:covrage}", ["conditions.x.compare_to", '"coverage"']),
        ("+conditions.x={training:{step:3}}", ["conditions.x.training.step", '"steps"']),
        ("+conditions.x={training:{steps:3},window:[0,0.5]}", ["conditions.x.window", "data"]),
        ("+conditions.x={training:{save_every:3}}", ["conditions.x.training.save_every", "share"]),
        ("+conditions.x=7", ["conditions.x"]),
        ("+conditions.x$y={}", ["conditions.x$y", "letters"]),
        ("+conditions.Coverage={}", ["letter case"]),
        ("++conditions.coverage.compare_to=frequency", ["circle"]),
        ("~conditions.coverage", ['no condition "coverage"']),
        ("~conditions.coverage.data.0", ["conditions.coverage.data=["]),
        ("launcher.slurm.train.flags=[oops]", ["launcher.slurm.train", "oops"]),
    ],
)
def test_a_mistake_is_refused_by_name_and_changes_nothing(study, override, words):
    before = study.params()
    with pytest.raises(InputError) as refusal:
        configure.command([override])
    assert all(word in str(refusal.value) for word in words), refusal.value
    assert study.params() == before
    assert not (study.root / "conf/overrides.yaml").exists()


def test_the_command_refuses_with_status_2_and_no_traceback(study):
    assert study.configure("training.stpes=5", status=2).startswith("Error: Unknown key")


def test_a_plus_is_advised_only_where_it_works(study):
    for override in (
        "source.atributes=[a]",
        "benchmarks.facts.tiles=false",
        "conditions.coverage.windw=[0,1]",
    ):
        with pytest.raises(InputError, match="Unknown key") as refusal:
            configure.command([override])
        assert f"+{override}" not in str(refusal.value)
    with pytest.raises(InputError, match="To add a key, write ") as refusal:
        configure.command(["benchmarks.facts.seed=3"])
    configure.command([str(refusal.value).split()[-1]])
    assert study.params()["benchmarks"]["facts"]["seed"] == 3


def test_an_override_that_another_overrules_is_refused(study):
    for overrides in (
        ["model.pretrained=lab/model", "model.layers=3"],
        ["model.pretrained=conf", "model.revision=v2"],
        ["pool.tokenizer.name=conf", "pool.tokenizer.revision=v2"],
        ["training.schedule=cosine", "training.decay_fraction=0.3"],
        ["benchmarks.heldout_in_domain.equal_domains=true", "benchmarks.heldout_in_domain.limit=9"],
        ["pool.tokenizer.name=gpt2", "pool.tokenizer.vocab_size=999"],
        ["instructions=files", "instructions.train=[a.jsonl]", "instructions.examples=9"],
    ):
        with pytest.raises(InputError, match=overrides[-1].partition("=")[0] + " does nothing"):
            configure.command(overrides)


_WORDS = st.sampled_from(["yes", "1e-5", "012", "null", "2024-01-01", "a: b", "é 🙂", "#x", "1_0"])
_OVERRIDES = st.one_of(
    st.sampled_from(["preset=smoke", "model=smoke", "~conditions.scrambled", "seeds=[3,1]"]),
    st.sampled_from(["1e-5", "0.25", "3e0"]).map("training.learning_rate={}".format),
    st.integers(40, 99).map("training.steps={}".format),
    st.builds(
        '++conditions.c{}={{data:[{{op:repeat,times:{}}}],label:"{}"}}'.format,
        *(st.integers(0, 9), st.integers(2, 5), _WORDS),
    ),
)


@given(st.lists(_OVERRIDES, max_size=8, unique_by=lambda text: text.partition("=")[0]))
@settings(max_examples=6, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
def test_params_are_what_hydra_composes_and_omegaconf_reads(study, overrides):
    configure.command(reset=True)
    with hydra.initialize_config_dir(str(study.root / "conf"), version_base=None):
        theirs = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
    configure.command(overrides)
    ours = OmegaConf.to_container(OmegaConf.load(study.root / "params.yaml"))
    assert repr(ours) == repr(read_params(Layout(study.root)))
    assert repr(ours) == repr(theirs | {"conf_fingerprint": ours["conf_fingerprint"]})
