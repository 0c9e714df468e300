"""What each fine-tuning run read: its prompts, and how its budget was refilled."""

from collections.abc import Iterator

import pandas as pd

from diagnostics.report.numbers import count, number
from diagnostics.report.page import Cell, Row, Table, Text
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_BUDGET = {
    "steps": "Steps",
    "tokens": "Positions",
    "example_tokens": "Tokens of examples",
    "response_tokens": "of which in responses",
    "examples": "Examples",
    "removed": "Removed",
    "kept": "Kept from the control's",
    "from_reserve": "Refilled from the reserve",
    "from_extra_passes": "Refilled by extra passes",
    "max_exposures": "Most exposures",
    "reserve": "Size of the reserve",
    "distinct_prompts": "Different prompts",
    "too_long": "Too long, and left out",
}


def notices(view: View, study: StudyResults) -> Iterator[Text]:
    refills = view.own(study.tables["refills"])
    reserve = " The reserve holds the unused examples that take the place of the removed ones."
    for name, rows in refills[refills["notice"] != ""].groupby("condition", sort=False):
        # One seed stands for all: the one with most to say.
        notice, seed = max(rows[["notice", "seed"]].to_numpy(), key=lambda row: len(row[0]))
        if "reserve" in notice:
            notice, reserve = notice + reserve, ""
        yield Text(notice, "fair", f"{view.labels[str(name)]}, seed {seed}.")


def prompt_table(view: View, study: StudyResults) -> Table:
    prompts = view.own(study.tables["prompts"])
    # A condition may have only some of its control's seeds.
    seed = prompts.groupby("seed")["condition"].nunique().idxmax()
    of_seed = prompts[prompts["seed"] == seed]
    names = list(of_seed["condition"].unique())
    own = [of_seed[of_seed["condition"] == name].to_dict("records") for name in names]
    rows: list[Row] = [
        [
            "All other prompts" if pd.isna(line[0]["rank"]) else line[0]["prompt"] or "(no text)",
            *(
                Cell(f"{100 * r['share_after']:.1f}", detail=count(r["examples_after"]))
                for r in line
            ),
        ]
        for line in zip(*own, strict=True)
    ]
    caption = (
        f"Each prompt's share of the examples that seed {seed} read, with their number: before "
        "removal in the first column, and after it and the refill in the others."
    )
    header = ["Prompt", *(view.labels[name] for name in names)]
    return Table(view.name("prompts"), "The most repeated prompts (%)", caption, header, rows)


def refill_table(view: View, study: StudyResults) -> Table:
    refills = view.own(study.tables["refills"])
    means = refills.groupby("condition")[[*_BUDGET, "passes"]].mean().loc[view.conditions]
    rows: list[Row] = [[title, *map(count, means[key])] for key, title in _BUDGET.items()]
    rows.append(["Passes", *map(number, means["passes"])])
    caption = (
        "Means over seeds. Steps, positions and tokens of examples are equal in every run; the "
        "other positions are padding. Only responses carry a loss, and their share follows the "
        "examples. The reserve holds unused examples whose prompts do not repeat in the control. "
        "The refill replaces tokens, so it need not have as many examples as were removed."
    )
    header = ["", *(view.labels[name] for name in view.conditions)]
    return Table(view.name("refills"), "The budget, and how it was refilled", caption, header, rows)
