"""Grids, through real training."""

import pytest

import benchmark_shadows as shadows

TINY = ("preset=smoke", "training.steps=12", "training.checkpoints=[]", "source.max_records=40")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    return shadows.Study.create(tmp_path / "s", blank=True).configure(*TINY)


@pytest.mark.long
def test_a_grid_is_compared_by_cell_and_no_finished_cell_is_trained_again(study, tmp_path):
    study.configure(
        "seeds=[0,1]",
        "+conditions.x={data:[{op:scramble}]}",
        "+grid.rate={key:training.learning_rate,values:[0.003,0.009]}",
    )
    study.run(jobs=1)
    design, effects = study.table("design"), study.table("interactions")
    assert set(design.base) == {"coverage", "x"}
    final = study.table("contrasts").query(
        "step == 12 and metric == 'heldout_in_domain/bits_per_byte'"
    )
    low, high = final.set_index("condition").difference[["x", "x_rate-0_009"]]
    row = effects.query("step == 12 and metric == 'heldout_in_domain/bits_per_byte'")
    assert row.difference.item() == pytest.approx(high - low)

    study.configure("training.learning_rate=0.009").run(jobs=1)  # every cell has another name now
    logs = [path.read_text() for path in study.root.glob("work/jobs/train@*[01].log")]
    assert sum("not trained again" in log for log in logs) == 8
    final = study.table("contrasts").query(
        "step == 12 and metric == 'heldout_in_domain/bits_per_byte'"
    )
    assert final.set_index("condition").difference[["x_rate-0_003", "x"]].tolist() == [low, high]
