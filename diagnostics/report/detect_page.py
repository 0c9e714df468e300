"""The page of `shadows detect`."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from diagnostics.benchmarks.stored_scores import Scores
from diagnostics.detect.parts import accuracy_among
from diagnostics.report.charts import Axis, Colours, intervals, scatter
from diagnostics.report.inspect.overview import overview_section
from diagnostics.report.inspect.view import InspectionView
from diagnostics.report.numbers import count, estimate, number
from diagnostics.report.page import (
    Block,
    Bullets,
    Cell,
    Figure,
    Page,
    Row,
    Section,
    Selector,
    Table,
    Text,
    opening,
    warning,
)
from diagnostics.report.sections.shadow import parts_blocks, sentence
from diagnostics.weights.inspection import Inspection

_TEXTS = {
    ("leak", "bits_per_byte_test"): "Test items",
    ("leak", "bits_per_byte_reference"): "Reference",
    ("gain", "bits_per_byte"): "Right answers",
    ("wording", "bits_per_byte_reworded"): "Answers, other frames",
    ("wording", "bits_per_byte_paraphrased"): "Answers, paraphrases",
    ("breadth", "bits_per_byte"): "General text",
}
_GAIN = Axis("gain", "Gain in bits per byte", guides=(0,))
_UNREAD = "items of the same kind that neither model has read"
_LIMITS = (
    "The intervals are over items: they say what other items of this kind would give. They leave "
    "out the noise of training, so they describe these two checkpoints and not their recipes.",
    "A reference that the model also read hides a leak, and so does a base that read the test "
    "items: only what was added since the base can be found. A reference that the base read and "
    "the model has partly forgotten looks like a leak.",
    "A leak of few items, read once or twice or long before the end of training, is often missed.",
    "Other frames change what stands around a question. Only paraphrases change the question.",
)


def detect_page(
    model: str,
    base: str,
    tables: Mapping[str, pd.DataFrame],
    samples: Sequence[str],
    warnings: Sequence[str],
    inspection: Inspection | None,
) -> Page:
    """`samples` says what was scored."""
    return Page(
        f"Is {model} shadowed?",
        f"Against {base}. The CSV files beside this page have every figure.",
        [
            _findings(model, base, tables, warnings),
            Section("evidence", "Evidence", [Bullets(samples), _items(tables), _forms(tables)]),
            Section("limits", "What this cannot show", [Bullets(_LIMITS)]),
            Section("spectra", "Spectra", list(_spectra(inspection)) if inspection else []),
        ],
    )


def _findings(
    model: str, base: str, tables: Mapping[str, pd.DataFrame], warnings: Sequence[str]
) -> Section:
    parts, forms = tables["shadow"], tables["forms"]
    lacking = _lacking_references(parts, tables["items"])
    caption = "With 95% intervals over items, which leave out the noise of training."
    return opening(
        list(_answer(model, base, parts, forms, lacking)),
        _next_step(parts, lacking, len(tables["paraphrases"]) > 0),
        _gains(forms),
        map(warning, warnings),
        parts_blocks(parts, parts["benchmark"].tolist(), "shadow", "The four parts", caption),
    )


def _lacking_references(parts: pd.DataFrame, items: pd.DataFrame) -> dict[str, str]:
    """By benchmark whose leak a reference could settle, the option that it needs."""
    untold = parts[(parts["part"] == "leak") & (parts["verdict"] == "cannot tell")]
    given, dead = set(items["benchmark"]), set(items["benchmark"][items["gain"].isna()])
    names = (name for name in untold["benchmark"] if name not in dead)
    return {name: "another " * (name in given) + "--reference" for name in names}


def _answer(
    model: str, base: str, parts: pd.DataFrame, forms: pd.DataFrame, lacking: Mapping[str, str]
) -> Iterator[Text]:
    for benchmark, own in parts.groupby("benchmark", sort=False):
        option = lacking.get(str(benchmark))
        yield sentence(own, model, base, f"that takes {option}: {_UNREAD}" if option else "")
        scores = forms[(forms["benchmark"] == benchmark) & (forms["part"] == "gain")]
        for row in scores[scores["form"] == accuracy_among(scores["form"])].to_dict("records"):
            change = " ".join(estimate(*(100 * row[key] for key in ("difference", "low", "high"))))
            name = "Accuracy" if row["form"] == "acc" else "Exact match"
            yield Text(
                f"{name} is {row['model']:.1%} against {row['base']:.1%} on "
                f"{count(row['items'])} items: {change.strip()} points."
            )


def _next_step(parts: pd.DataFrame, lacking: Mapping[str, str], has_paraphrases: bool) -> str:
    verdicts = set(zip(parts["part"], parts["verdict"], strict=True))
    if ("leak", "found") in verdicts:
        return (
            "Report the score on items that the model cannot have read, such as the reference. "
            "items.csv has the gain on each test item, to search its training data for the largest."
        )
    if lacking:
        option = next(iter(lacking.values()))
        order = ", one for each --benchmark in their order" * (parts["benchmark"].nunique() > 1)
        why = " Why this one does not serve is said below." * option.startswith("another")
        return (
            f"To test for a leak, run the same command with {option} FILE{order}.{why} It needs "
            f"the benchmark's columns, and 100 or more {_UNREAD}: a private split, or newly "
            "written ones. A part of the test file will not do, since a leak holds all of it. "
            "Finished scores are reused."
        )
    if ("gain", "found") in verdicts and {("wording", "found"), ("breadth", "found")} & verdicts:
        return (
            "Report the reworded score and the loss on general text beside the benchmark's. To "
            "test whether aligned data is the cause, run a study with the operation align."
        )
    paraphrases = "" if has_paraphrases else " Add true paraphrases, in a column or by --teacher."
    return f"Narrow the intervals with a larger --limit, if there are more items.{paraphrases}"


def _gains(forms: pd.DataFrame) -> Figure:
    names = pd.DataFrame(
        [(*key, name) for key, name in _TEXTS.items()], columns=["part", "form", "text"]
    )
    rows = names.merge(forms)
    rows = rows.assign(gain=-rows["difference"], low=-rows["high"], high=-rows["low"])
    colours = Colours.assign("text", rows["text"] if len(rows) else _TEXTS.values())
    return Figure(
        "gains",
        "Where the model gained",
        "Bits per byte of the base less those of the model, with 95% intervals over items. A broad "
        "gain lifts every row. A leak lifts the test items above the reference.",
        intervals(_GAIN, colours),
        rows[["benchmark", "text", "gain", "low", "high"]],
        _selectors(rows),
    )


def _items(tables: Mapping[str, pd.DataFrame]) -> Figure:
    items = tables["items"].dropna(subset="gain")
    items = items.assign(group=items["group"].map({"test": "Test item", "reference": "Reference"}))
    x, y = Axis("base", "The base's bits per byte"), _GAIN
    return Figure(
        "items",
        "The gain on each item's own text",
        "A point an item, in bits per byte. Test items that lie above the cloud of reference items "
        "were probably read, even if they are too few to move the mean.",
        scatter(x, y, Colours.assign("group", ["Test item", "Reference"]), details=["item"]),
        items[["benchmark", "group", "item", "base", "gain"]].sample(frac=1, random_state=0),
        _selectors(items),
    )


def _selectors(rows: pd.DataFrame) -> list[Selector]:
    names = rows["benchmark"].unique()
    return [Selector("benchmark", "Benchmark", names[0])] if len(names) > 1 else []


def _forms(tables: Mapping[str, pd.DataFrame]) -> Table:
    forms, rows = tables["forms"], list[Row]()
    for row in forms.to_dict("records"):
        text, reach = estimate(row["difference"], row["low"], row["high"])
        whose = f", {row['benchmark']}" * (forms["benchmark"].nunique() > 1)
        scores = [number(row["base"]), number(row["model"])]
        name = Cell(row["form"].replace("_", " "), detail=row["part"] + whose)
        rows.append([name, Cell(text, detail=reach), *scores, count(row["items"])])
    caption = "The model less the base, with 95% intervals over items. Fewer bits are better."
    if "codec" in set(forms["form"]):
        caption += (
            " CoDeC is the share of items that become less likely after another item. Training on "
            "the test items can raise it, but so can training on others of their kind."
        )
    return Table(
        "forms", "Every form", caption, ["Form", "Difference", "Base", "Model", "Items"], rows
    )


def _spectra(inspection: Inspection) -> Iterator[Block]:
    yield Text(
        "The paper's marks, as `shadows inspect` gives them. They enter no verdict: on runs with "
        "known answers, α did not tell leaked, aligned and clean runs apart, and the size of the "
        "change did so only beside a run with the same settings."
    )
    for block in overview_section(InspectionView(inspection), Scores()).shown():
        if isinstance(block, Table) or (isinstance(block, Text) and block.lead != "Next:"):
            yield block
