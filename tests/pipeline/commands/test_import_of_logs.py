import json

import pandas as pd
import pytest

import benchmark_shadows as shadows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def manifest(tmp_path):
    """Two conditions of three seeds. `gains` has, by metric, how much higher `new` ends."""

    def write(gains):
        runs = []
        for condition in ("base", "new"):
            for seed in range(3):
                lead = (condition == "new") * (1 + seed / 100)
                rows = [
                    {"step": step}
                    | {name: 0.5 + seed / 100 + lead * g for name, g in gains.items()}
                    for step in (100, 200)
                ]
                path = tmp_path / f"{condition}{seed}.jsonl"
                path.write_text("\n".join(map(json.dumps, rows)))
                runs.append({"condition": condition, "seed": seed, "logs": str(path)})
        return {"control": "base", "runs": runs}

    return write


def trends(result):
    rows = result.verdicts.query("condition == 'new'").itertuples()
    return {row.metric: (row.trend, row.primary) for row in rows}


def test_only_held_out_measures_with_a_known_direction_are_primary(manifest):
    training = ["train/PPL", "train/train_loss", "loss_metrics/global_max_loss", "ce_loss", "nll"]
    gains = dict.fromkeys(training, -0.2) | {
        "eval/lm/web/CE loss": 0.2,
        "eval/downstream/quiz (soft loss v2)": 0.2,
        "eval/lm/poems/CE loss": float("nan"),
        "eval/leaks": 0.2,
        "mean_token_accuracy": 0.2,
    }
    assert trends(shadows.import_runs(manifest(gains))) == {
        **dict.fromkeys([*training, "mean_token_accuracy"], ("Ahead", False)),
        "eval/lm/web/CE loss": ("Gap", True),
        "eval/downstream/quiz (soft loss v2)": ("Ahead", True),
        "eval/leaks": ("Higher", False),
    }
    told = shadows.import_runs(manifest(gains), direction={"eval/leaks": "lower"})
    assert trends(told)["eval/leaks"] == ("Gap", True)


def test_a_training_loss_alone_gives_a_report_with_nothing_primary(manifest, tmp_path):
    runs = manifest({"loss": -0.2})
    shadows.import_runs(runs, tmp_path / "out", show=True)
    assert not pd.read_csv(tmp_path / "out/verdicts.csv")["primary"].any()
    assert "No metric is primary" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert trends(shadows.import_runs(runs, primary="loss")) == {"loss": ("Ahead", True)}
