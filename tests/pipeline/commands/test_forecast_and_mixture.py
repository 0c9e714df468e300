"""Both commands, from tables, from a study's results and from an import's."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import benchmark_shadows as shadows
from pipeline.api.finished_runs import Results, ladder_of
from pipeline.cli import build_app
from shadows_core.errors import InputError

NAMES = ["<b>clean</b>", "=raw"]


def shadows_command(*arguments):
    result = CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)))
    assert result.exit_code == 0, result.exception
    return result.output


def ladder():
    rows = [
        (name, 0, n, 20 * n, "loss", floor + 2 * (n / 1e7) ** -0.3)
        for name, floor in zip(NAMES, (1.8, 2.0), strict=True)
        for n in (1e7, 2e7, 4e7, 8e7)
    ]
    return pd.DataFrame(rows, columns=["condition", "seed", "params", "tokens", "metric", "value"])


def test_forecast_writes_its_tables_and_a_page_where_names_stay_text(tmp_path):
    ladder().to_csv(table := tmp_path / "runs.csv", index=False)
    target = "--params", "320M", "--tokens", "6.4e9"
    said = shadows_command("forecast", table, *target, "--out", tmp_path)
    assert said.startswith(f"{NAMES[0]} is forecast to be the best on loss, at 2.5")
    forecasts, decisions = (pd.read_csv(tmp_path / f"{n}.csv") for n in ("forecasts", "decisions"))
    assert forecasts["value"].tolist() == pytest.approx(np.r_[1.8, 2] + 2 * 32**-0.3, rel=0.01)
    assert forecasts["params"].tolist() == [320_000_000] * 2
    assert decisions[["rival", "call"]].to_numpy().tolist() == [["'=raw", "better"]]
    assert NAMES[0] not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "=raw" in (tmp_path / "figures" / "curves.svg").read_text(encoding="utf-8")


def test_a_forecast_at_a_real_size_has_its_page_and_figures(tmp_path):
    ladder().to_csv(table := tmp_path / "runs.csv", index=False)
    shadows_command("forecast", table, "--params", "7B", "--tokens", "140B", "--out", tmp_path)
    found = pd.read_csv(tmp_path / "forecasts.csv").iloc[0]
    assert found["low"] < 1.8 + 2 * 700**-0.3 < found["high"]
    assert "1e+21" in (tmp_path / "figures" / "curves.svg").read_text(encoding="utf-8")


def test_mixture_predicts_in_the_order_of_the_rows_and_raises_an_accuracy(tmp_path):
    share = np.linspace(0.1, 0.9, 9)
    runs = pd.DataFrame({"w_a": share, "w_b": 1 - share, "acc": 0.5 - (share - 0.3) ** 2})
    runs.to_csv(table := tmp_path / "runs.csv", index=False)
    (asked := tmp_path / "asked.csv").write_text("w_b,w_a\n0.25,0.75\n0.75,0.25\n")
    options = "--weights", "w_*", "--objective", "acc", "--pull", 0
    said = shadows_command("mixture", table, *options, "--predict", asked, "--out", tmp_path)
    assert said.startswith("The proposal is predicted to raise acc by 0.0")
    weights, found = (pd.read_csv(tmp_path / f"{n}.csv") for n in ("mixture", "predictions"))
    assert weights["weight"].tolist() == pytest.approx([0.3, 0.7], abs=0.04)
    assert found["value"].tolist() == pytest.approx([0.2975, 0.4975], abs=0.01)
    assert "w_b" in (tmp_path / "figures" / "effects.svg").read_text(encoding="utf-8")


def test_cells_of_sizes_are_one_curve_and_those_of_another_factor_are_not(tmp_path):
    cells = [(f"a_{size}_{rate}", size, rate) for size in (1, 2, 4) for rate in ("low", "high")]
    design = [(n, "a", f, level) for n, s, r in cells for f, level in (("size", s), ("rate", r))]
    scores = [(n, 0, step, "b", "b/loss", step) for n, s, _ in cells for step in (0, 10 * s)]
    for name, rows, header in (
        ("design", design, "condition base factor level"),
        ("measurements", scores, "condition seed step benchmark metric value"),
    ):
        pd.DataFrame(rows, columns=header.split()).to_csv(tmp_path / f"{name}.csv", index=False)
    sizes = [(name, 0, 100 * size, 1000 * size) for name, size, _ in cells]
    runs = pd.DataFrame(sizes, columns=["condition", "seed", "params", "tokens"])
    found, _ = ladder_of(Results(None, tmp_path, runs, []))
    assert list(found["condition"]) == ["a", "a (rate high)"] * 3
    assert (found["value"] == found["params"] / 10).all()


def test_an_imported_ladder_is_forecast_from_its_folder(tmp_path):
    runs = []
    for index, row in enumerate(ladder().to_dict("records")):
        score = f'{{"results": {{"wiki": {{"bits_per_byte,none": {row["value"]}}}}}}}'
        (tmp_path / f"{index}.json").write_text(score)
        own = {key: row[key] for key in ("condition", "seed", "params", "tokens")}
        runs.append(own | {"results": str(tmp_path / f"{index}.json"), "step": 100})
    for name, value in (("early", 9), ("lost", "NaN")):
        score = f'{{"results": {{"wiki": {{"bits_per_byte,none": {value}}}}}}}'
        (tmp_path / f"{name}.json").write_text(score)
    early, lost = (str(tmp_path / f"{name}.json") for name in ("early", "lost"))
    runs.append(runs[3] | {"seed": 1, "results": early, "step": 50})
    runs.append(runs[7] | {"seed": 1, "results": {50: early, 100: lost}, "step": None})
    shadows.import_runs({"control": NAMES[0], "runs": runs}, tmp_path / "out", show=True)
    result = shadows.forecast(tmp_path / "out", 3.2e8, 6.4e9)
    said, found = " ".join(result.warnings["message"]), result.forecasts
    assert "that diverged are left out" in said and "not scored at their last step" in said
    assert list(found["condition"]) == NAMES
    assert found["value"].tolist() == pytest.approx(np.r_[1.8, 2] + 2 * 32**-0.3, rel=0.01)


def test_with_no_table_and_no_study_the_remedy_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not in a study"):
        shadows.mixture()


def test_on_noise_the_page_says_to_keep_the_natural_mix_and_draws_no_effects(tmp_path):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.dirichlet(np.ones(3), 12), columns=["w_a", "w_b", "w_c"])
    runs.assign(loss=rng.normal(3, 0.02, 12)).to_csv(table := tmp_path / "runs.csv", index=False)
    said = shadows_command("mixture", table, "--weights=w_*", "--objective=loss", "--out", tmp_path)
    assert said.startswith("These runs do not show that the mixture affects loss.")
    assert {path.stem for path in tmp_path.glob("figures/*.svg")} == {"candidates", "held_out"}
