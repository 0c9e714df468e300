from functools import reduce

import pytest
from dvc.utils.hydra import compose_and_dump
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from pipeline.commands import configure, init
from pipeline.config.overrides import add_override, write_overrides
from pipeline.config.params import compose, load_study
from pipeline.config.study import parse_study
from pipeline.layout import Layout
from shadows_core.errors import InputError


def composed_by_dvc(root, overrides):
    out = root / "by_dvc.yaml"
    compose_and_dump(out, str(root / "conf"), None, "config", str(root), overrides)
    return OmegaConf.to_container(OmegaConf.load(out))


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


def test_dvc_finds_an_operation_in_the_studys_folder(study):
    (study.root / "mine_alone.py").write_text("def keep(document):\n    return True\n")
    params = composed_by_dvc(study.root, ["+conditions.x={data:[{op:mine_alone.keep}]}"])
    assert "x-0" in params["matrix"]["rows"]["all"]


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


def test_a_comment_in_conf_changes_nothing(study):
    with (study.root / "conf/config.yaml").open("a") as file:
        file.write("# A note.\n")
    assert load_study(Layout(study.root)).preset == "laptop"


def test_a_whole_multiple_of_a_count_is_a_count(study):
    shorter = "+conditions.x={training:{steps:'${times:${training.steps},0.7}'},compare_to:null}"
    configure.command(["training.steps=90", shorter])
    assert load_study(Layout(study.root)).conditions["x"].training.steps == 63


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
