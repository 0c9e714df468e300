"""The paper's claims, as far as this study tests them."""

from collections.abc import Iterator, Sequence

import pandas as pd

from diagnostics.report.case_study.scores import instruction_means
from diagnostics.report.evidence import ClaimCheck, Evidence, agreed, all_of
from diagnostics.report.marks import joined
from diagnostics.report.page import Cell, Row, Table, Tone
from diagnostics.report.paper import CONCENTRATED
from diagnostics.report.sections.forgetting import gains_from, retentions
from diagnostics.report.statements import INTERVAL
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import (
    ALPHA,
    HELD_OUT,
    HELD_OUT_ELSEWHERE,
    HILL_ALPHA,
    SHARE,
)

_TONES: dict[str, Tone] = {"Supported": "good", "Contradicted": "bad", "Undecided": "muted"}
_ATTENTION, _MLP = "attention_median_hill_alpha", "mlp_median_hill_alpha"
_DEDUPLICATED = "deduplicated"


def claims_table(views: Sequence[View], study: StudyResults) -> Table:
    check = ClaimCheck(views)
    rows: list[Row] = [
        [claim, Cell("", _TONES[found.outcome], badge=found.outcome), _evidence(found)]
        for claim, found in _claims(check, study)
        if found.tested
    ]
    caption = (
        "Supported: the difference goes the claimed way, beyond τ, and is significant. "
        "Contradicted: the interval rules out a difference of more than τ that way. Otherwise "
        "undecided, as always with one seed, an Inconclusive contrast, or an effect that depends "
        "on the setting. A claim about several conditions is decided if they agree. The tests are "
        "ours, and speak of this study's scale only. Differences are condition minus control at "
        "the last checkpoint, unless they name a step; * marks an exploratory metric. " + INTERVAL
    )
    header = ["The paper's claim", "Here", "Evidence"]
    return Table("claims", "Each claim that this study tests", caption, header, rows, (0, 1, 2))


def _evidence(found: Evidence) -> Cell:
    return Cell("", detail=joined(found.lines, "\n"))


def _claims(check: ClaimCheck, study: StudyResults) -> Iterator[tuple[str, Evidence]]:
    yield from _of_alignment(check, study.design, leaked=False)
    yield from _of_alignment(check, study.design, leaked=True)
    yield from _of_insertions(check, study)
    concentrated = list(filter(check.view_of, CONCENTRATED)) or CONCENTRATED
    broad = HELD_OUT_ELSEWHERE if check.measures(HELD_OUT_ELSEWHERE) else HELD_OUT
    yield (
        "Data with wide coverage generalises better than concentrated data.",
        agreed(check.moves(name, broad, +1) for name in concentrated),
    )
    yield (
        "Data with wide coverage spreads adaptation over more parameters.",
        agreed(check.moves(name, "mean_update_effective_rank", -1) for name in concentrated),
    )
    yield (
        "The two regimes leave different marks in the spectra.",
        agreed(check.differs(name, ALPHA, HILL_ALPHA) for name in concentrated),
    )
    yield (
        "A large learning rate without decay leaves fewer matrices well conditioned (Stuck).",
        check.moves("lr_control", SHARE, -1),
    )
    yield (
        "After repetition, the well-conditioned share recovers (Recover).",
        check.recovers("repetition", SHARE),
    )
    yield (
        "Losing rare patterns leaves a lasting gap in that share (Gap).",
        check.moves("frequency", SHARE, -1),
    )
    yield (
        "Attention separates the data conditions, and the MLP hardly does.",
        agreed(
            all_of([check.differs(name, _ATTENTION), check.stays(name, _MLP)])
            for name in concentrated
        ),
    )
    moved = check.moves("lr_control", "mean_change_variance", +1)
    yield (
        "Change variance follows the learning rate, and not the data.",
        all_of([moved, *(check.stays(name, "mean_change_variance") for name in concentrated)]),
    )
    yield (
        "Duplicated prompts change scores without changing the regime.",
        _of_duplicates(check, study),
    )


def _of_alignment(
    check: ClaimCheck, design: Sequence[Declaration], leaked: bool
) -> Iterator[tuple[str, Evidence]]:
    # Of several shares of a benchmark, the largest is the claim's fairest test.
    doses = [(dose, one.crossed or one.name) for one in design if one.control for dose in one.doses]
    doses.sort(key=lambda pair: pair[0].share)
    largest = {dose.benchmark: name for dose, name in doses if dose.contaminated == leaked}
    gains = [check.moves(name, f"{b}/logprob", +1) for b, name in largest.items()]
    shadows = [
        check.moves(name, f"{b}/shadow", +1)
        if gain.outcome == "Supported"
        else Evidence("Undecided", [f"No gain on {b} is shown, so none is narrow."], gain.tested)
        for (b, name), gain in zip(largest.items(), gains, strict=True)
    ]
    costs = [check.moves(name, HELD_OUT, +1) for name in largest.values()]
    for claim, found in (
        ("Benchmark-aligned data raises that benchmark's score.", gains),
        ("The gain is narrow: it shrinks when the same items are reworded.", shadows),
        ("Benchmark-aligned data limits broader development.", costs),
    ):
        if found:
            yield claim + " Here, the data is its test items." * leaked, agreed(found)


def _of_insertions(check: ClaimCheck, study: StudyResults) -> Iterator[tuple[str, Evidence]]:
    """An insertion is forgotten, so its gain is judged as its window ends, at the largest dose."""
    found = [
        (view, groups, next(iter(groups.values())))
        for view in reversed(check.views)  # of a grid's cells, the first is taken
        for groups in retentions(view, study.tables).values()
    ]
    found.sort(key=lambda each: each[2].times)
    largest = {main.benchmark: (view, groups, main) for view, groups, main in found}.values()
    gains = [gains_from(view, main) for view, _, main in largest]
    narrow = [gains_from(view, own["memorised"]) for view, own, _ in largest if "memorised" in own]
    costs = [check.moves(view.base(main.condition), HELD_OUT, +1) for view, _, main in largest]
    for claim, parts in (
        ("Benchmark-aligned data raises that benchmark's score. Here, after an insertion.", gains),
        ("The gain is narrow. Here, it is larger on inserted items than on withheld ones.", narrow),
        ("Benchmark-aligned data limits broader development. Here, an insertion does.", costs),
    ):
        if parts:
            yield claim, agreed(parts)


def _of_duplicates(check: ClaimCheck, study: StudyResults) -> Evidence:
    regime = check.stays(_DEDUPLICATED, HILL_ALPHA)
    if (view := check.view_of(_DEDUPLICATED)) is None:
        return regime
    if _left_shares_unmoved(study.tables.get("refills", pd.DataFrame())):
        return Evidence("Undecided", ["Removal left the prompts' shares as they were."])
    if not (means := instruction_means(view)):
        return Evidence("Undecided", ["No category was scored."])
    return all_of([check.differs(_DEDUPLICATED, *means.values()), regime])


def _left_shares_unmoved(refills: pd.DataFrame) -> bool:
    # A row that was stored without the column has the verdict in its notice.
    return any(
        row.get("shares_unmoved") is True or "shares as they were" in str(row.get("notice"))
        for row in refills.to_dict("records")
        if row["condition"] == _DEDUPLICATED
    )
