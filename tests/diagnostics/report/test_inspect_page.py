import numpy as np
import pytest
from safetensors.numpy import save_file

from diagnostics.benchmarks.lmms_eval import TaskScore
from diagnostics.benchmarks.stored_scores import Scores
from diagnostics.report.inspect.page import inspect_page
from diagnostics.report.inspect.view import short_names
from diagnostics.report.page import Figure
from diagnostics.report.publish import write_page
from diagnostics.weights import inspect_models

MARKUP = "<b>tuned</b> & 'more'"
NAMES = ("self_attn.q_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.up_proj")


def layers(stack, seed):
    generator = np.random.default_rng(seed)
    names = (f"{stack}.{layer}.{name}.weight" for layer in range(3) for name in NAMES)
    return {name: generator.standard_t(4, (32, 32)) for name in names}


def saved(folder, tensors):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text('{"num_attention_heads": 2}')
    return folder


@pytest.fixture(scope="module")
def inspection(tmp_path_factory):
    """A vision-language descendant with one broken matrix, against its ancestor."""
    folder, base = tmp_path_factory.mktemp("models"), layers("model.layers", 0)
    tuned = {name: base[name] + 0.1 * step for name, step in layers("model.layers", 1).items()}
    tuned |= layers("vision_model.layers", 2)
    tuned["model.layers.1.self_attn.q_proj.weight"][0, 0] = np.nan
    models = {"base": saved(folder / "base", base), MARKUP: saved(folder / "tuned", tuned)}
    return inspect_models(models, against="base")


def blocks(page):
    return {block.name: block for block in page.blocks() if hasattr(block, "name")}


def test_the_summary_shows_the_tables_numbers(inspection):
    shown = blocks(inspect_page(inspection))
    alphas = inspection.spectra.query("model != 'base' and part == 'decoder'")["alpha"].dropna()
    row = dict(zip(shown["spectra"].header, map(str, shown["spectra"].rows[1]), strict=True))
    assert row["Matrices"] == "11 (1 left out)"
    assert row["α in [2, 6]"] == f"{alphas.between(2, 6).mean():.1%}"
    assert float(row["Median α"]) == pytest.approx(alphas.median(), abs=0.005)
    old, step = ([layers("l", seed)[f"l.2.{n}.weight"] for n in NAMES[:3]] for seed in (0, 1))
    drawn = shown["change-by-block"].rows().set_index(["layer", "block"])["relative_change"]
    assert drawn[2, "Attention"] == pytest.approx(0.1 * np.linalg.norm(step) / np.linalg.norm(old))
    top = inspection.changes.nlargest(1, "relative_change").iloc[0]
    assert str(shown["changes"].rows[0][-1]) == (
        f"{top['relative_change']:.3f} (layer {top['layer']} {top['role']})"
    )
    assert shown["not-fitted"].rows[0][1:] == [
        "decoder layer 1 q_proj",
        "not finite: it holds NaN or infinity",
    ]


def test_the_page_opens_on_the_shares_and_the_change_with_a_figure_and_a_next_step(inspection):
    answer, *rest = inspect_page(inspection).sections[0].shown()
    alphas = inspection.spectra.query("model == 'base'")["alpha"]
    assert f"is {alphas.between(2, 6).mean():.1%} in base and" in answer.text
    assert f"in {MARKUP} against base." in answer.text
    assert "shadows evaluate" in rest[0].text and isinstance(rest[1], Figure)


def test_the_drawn_tail_and_line_are_the_fit(inspection):
    points = blocks(inspect_page(inspection))["eigenvalues"].rows()
    points = points[(points["model"] == "base") & points["matrix"].str.startswith("Lowest")]
    fit = inspection.spectra.query("model == 'base'").nsmallest(1, "alpha").iloc[0]
    bars = points[points["mark"] == "bar"]
    assert bars["y"].sum() == 32
    assert bars[bars["kind"] == "In the fitted tail"]["y"].sum() == fit["tail_size"]
    x, y = points[points["mark"] == "line"][["x", "y"]].to_numpy().T
    assert (x[0], y[0]) == (fit["xmin"], fit["tail_size"])
    assert np.log(y[1] / y[0]) / np.log(x[1] / x[0]) == pytest.approx(1 - fit["alpha"])


def test_a_browser_draws_every_figure_and_names_stay_text(inspection, open_page, tmp_path):
    score = TaskScore(MARKUP, "quiz", "acc", 0.5, None, None, None, None, "scores.csv")
    page = inspect_page(inspection, Scores([score]))
    titles = " ".join(block.title for block in page.blocks() if isinstance(block, Figure))
    for figure in ("Figure 5", "Figure 6", "Figure 7", "Figure 8", "Figures 9 to 11", "Figure 12"):
        assert figure in titles
    write_page(page, tmp_path / "report.html")
    opened = open_page(tmp_path / "report.html")
    opened.choose("alpha-by-layer", "part", "vision")
    assert MARKUP in opened.page.inner_text("#table-spectra")
    assert opened.page.locator("main b").count() == 0
    assert opened.page.locator("section").nth(1).get_attribute("id") == "scores"


@pytest.mark.parametrize(
    "tensors",
    [
        {"weight": np.eye(3)},
        {"a.weight": np.diag(np.arange(1.0, 30))},
        {f"layers.0.{name}.weight": np.full((16, 16), np.nan) for name in NAMES},
        {f"layers.0.{name}.weight": np.zeros((16, 16)) for name in NAMES},
    ],
    ids=["tiny", "no layers", "not finite", "zero"],
)
def test_a_model_with_little_to_show_still_gets_a_page(tensors, tmp_path):
    folder = saved(tmp_path / "model", tensors)
    page = inspect_page(inspect_models(folder, against=folder))
    write_page(page, tmp_path / "report.html")
    assert len(blocks(page)["spectra"].rows) == len(blocks(page)["changes"].rows) == 1


def test_names_are_shortened_only_as_far_as_they_stay_apart():
    names = ["org/one", "runs/a/seed0/step9", "runs/b/seed0/step9/", "one", "org/two"]
    expected = ["org/one", "a/seed0/step9", "b/seed0/step9", "one", "two"]
    assert list(short_names(names).values()) == expected
