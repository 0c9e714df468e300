import pytest

from pipeline.commands import configure
from pipeline.config.params import load_study
from pipeline.layout import Layout
from shadows_core.errors import InputError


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
