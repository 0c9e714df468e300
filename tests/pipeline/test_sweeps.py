from pipeline.config.params import load_study
from pipeline.layout import Layout
from pipeline.sweeps import tuned_values


def test_a_new_study_counts_as_tuned_until_its_baseline_changes(make_study):
    study = make_study()
    assert tuned_values(load_study(Layout(study.root))) == {
        "learning_rate": 0.004,
        "warmup_fraction": 0.2,
    }
    study.configure("model.layers=3")
    assert tuned_values(load_study(Layout(study.root))) == {}
