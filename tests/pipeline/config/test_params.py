from functools import reduce
from pathlib import Path

import pytest
from dvc.utils.hydra import compose_and_dump
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import pipeline
from pipeline.commands import configure, init
from pipeline.config.overrides import add_override, write_overrides
from pipeline.config.params import compose, load_study
from pipeline.config.study import parse_study
from pipeline.layout import Layout
from shadows_core.errors import InputError

PROJECT = Path(pipeline.__file__).parent.parent


@pytest.fixture
def study(make_study, monkeypatch):
    study = make_study()
    monkeypatch.chdir(study.root)
    return study


def composed_by_dvc(root, overrides):
    out = root / "by_dvc.yaml"
    compose_and_dump(out, str(root / "conf"), None, "config", str(root), overrides)
    return OmegaConf.to_container(OmegaConf.load(out))


def test_the_committed_params_are_those_of_conf():
    assert load_study(Layout(PROJECT)).conditions


@pytest.mark.parametrize("preset", ["smoke", "laptop", "gpu", "paper"])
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


def test_overrides_add_up_until_reset(study, capsys):
    defaults = study.params()
    configure.command(["training.steps=600", "training.learning_rate=1e-5"])
    configure.command(["preset=smoke", "training.steps=700"])
    training = load_study(Layout(study.root)).training
    assert (training.steps, training.learning_rate) == (700, 1e-5)
    assert capsys.readouterr().out.endswith("1e-5\n  preset=smoke\n  training.steps=700\n")
    configure.command(reset=True)
    assert study.params() == defaults


def test_a_condition_given_again_replaces_the_earlier_one(study):
    configure.command(["+conditions.x={data:[{op:repeat,times:4}],window:[0,0.5]}"])
    configure.command(["+conditions.x={training:{beta1:0.5}}"])
    assert study.params()["conditions"]["x"] == {"training": {"beta1": 0.5}}
    configure.command(["~conditions.x"])
    assert "x" not in study.params()["conditions"]


@pytest.mark.parametrize("plus", ["+", "++"])
def test_a_condition_of_conf_is_dropped_even_after_an_addition_to_it(study, plus):
    configure.command([f"{plus}conditions.repetition={{label:Again}}", "~conditions.repetition"])
    assert "repetition" not in study.params()["conditions"]


def test_a_forced_or_added_value_can_be_changed(study):
    configure.command(["++training.steps=500", "+conditions.lr_control.training.beta1=0.5"])
    configure.command(["training.steps=600", "conditions.lr_control.training.beta1=0.6"])
    training = load_study(Layout(study.root)).conditions["lr_control"].training
    assert (training.steps, training.beta1) == (600, 0.6)


def test_a_dropped_condition_comes_back_when_its_override_is_deleted(study):
    configure.command(["~conditions.frequency"])
    with pytest.raises(InputError, match=r"delete ~conditions\.frequency from conf/overrides"):
        configure.command(["conditions.frequency.window=[0,1]"])
    stored = study.root / "conf/overrides.yaml"
    stored.write_text(stored.read_text().replace("- ~conditions.frequency\n", ""))
    configure.command()
    assert "frequency" in study.params()["conditions"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("lr_0.5.yaml", "training: {beta1: 0.5}", r"lr_0\.5\.yaml: a name starts"),
        ("twice.yaml", "label: a\nlabel: b", r"twice\.yaml.*duplicate key label"),
    ],
)
def test_a_faulty_file_is_refused_by_name(study, name, text, message):
    (study.root / "conf/conditions" / name).write_text(text)
    with pytest.raises(InputError, match=message):
        configure.command()


def test_a_whole_multiple_of_a_count_is_a_count(study):
    shorter = "+conditions.x={training:{steps:'${times:${training.steps},0.7}'},compare_to:null}"
    configure.command(["training.steps=90", shorter])
    assert load_study(Layout(study.root)).conditions["x"].training.steps == 63


def test_a_new_file_adds_a_condition_also_for_dvc(study):
    (study.root / "conf/conditions/gentle.yaml").write_bytes(
        b"\xef\xbb\xbftraining:\r\n  learning_rate: 1e-5\r\n"
    )
    with pytest.raises(InputError, match="shadows configure"):
        load_study(Layout(study.root))
    params = composed_by_dvc(study.root, [])
    assert parse_study(params, study.root).conditions["gentle"].training.learning_rate == 1e-5
    configure.command()
    assert study.params() == params


def test_a_comment_in_conf_changes_nothing(study):
    with (study.root / "conf/config.yaml").open("a") as file:
        file.write("# A note.\n")
    assert load_study(Layout(study.root)).preset == "laptop"


def test_a_condition_inherits_the_training_of_its_control(study):
    configure.command(["+conditions.x={data:[{op:repeat,times:2}],compare_to:lr_control}"])
    loaded = load_study(Layout(study.root))
    assert loaded.conditions["x"].training == loaded.conditions["lr_control"].training
    assert loaded.conditions["x"].training != loaded.training
    assert [c.name for c in loaded.lineage("x")] == ["coverage", "lr_control", "x"]


def test_a_list_of_shares_gives_one_condition_a_share(study):
    configure.command(["conditions.aligned.data.0.share=[0.025,0.2]"])
    conditions = load_study(Layout(study.root)).conditions
    shares = {n: c.data[0]["share"] for n, c in conditions.items() if n.startswith("aligned")}
    assert shares == {"aligned_2_5pct": 0.025, "aligned_20pct": 0.2}


STORED = [
    "preset=smoke",
    "source=files",
    "launcher/slurm=gpu",
    "training.steps=77",
    "training.learning_rate=1e-4",
    "seeds=[4,5]",
    "~conditions.frequency",
    "+conditions.frequency={training:{beta1:0.5}}",
    "+conditions.x={data:[{op:repeat,times:4}]}",
    "conditions.repetition.data.0.times=3",
    "conditions.lr_control={training:{schedule:linear}}",
    "++conditions.repetition.label='a, b'",
]
GIVEN = ["preset=gpu", "training.steps=99", "training.learning_rate=0.01", "~conditions.aligned"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    init.command(root)
    return root


@settings(max_examples=12)
@given(st.lists(st.sampled_from(STORED), min_size=3, max_size=8), st.sampled_from(GIVEN))
def test_dvc_builds_on_stored_overrides_as_hydra_would_on_one_command_line(root, stored, extra):
    in_force = reduce(add_override, stored, [])
    write_overrides(root / "conf", in_force)
    assert composed_by_dvc(root, [extra]) == compose(root / "conf", [*in_force, extra])
