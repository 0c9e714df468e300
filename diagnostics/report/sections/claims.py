"""The paper's claims, each against this study's evidence."""

from collections.abc import Iterator, Sequence

from diagnostics.comparison.design import Declaration
from diagnostics.comparison.metric_names import CATEGORY_MEAN
from diagnostics.comparison.shadow import HELD_OUT, HELD_OUT_ELSEWHERE
from diagnostics.report.evidence import Evidence, Witness, agreed, all_of, untested
from diagnostics.report.page import Cell, Row, Table, Tone
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_TONES: dict[str, Tone] = {"Supported": "good", "Contradicted": "bad", "Undecided": "muted"}
_SHARE = "well_conditioned_pct"
_ATTENTION, _MLP = "attention_median_hill_alpha", "mlp_median_hill_alpha"
_CONCENTRATED = ("repetition", "frequency")
_SAME_SHARES = 0.05  # as in the notice that such a follow-up gives before it trains


def claims_table(views: Sequence[View], results: StudyResults) -> Table:
    rows: list[Row] = [
        [claim, Cell("", _TONES[found.outcome], badge=found.outcome), Cell("", detail=found.text)]
        for claim, found in claims(Witness(views), results)
    ]
    caption = (
        "Supported: the difference goes the claimed way, beyond τ, and is significant. "
        "Contradicted: the interval rules out a difference of more than τ that way. Otherwise, and "
        "always with one seed, undecided. A claim about several conditions is decided if they "
        "agree. The tests are ours, and speak of this study's scale only. Differences are "
        "condition minus control at the last checkpoint; * marks an exploratory metric."
    )
    header = ["The paper's claim", "Here", "Evidence"]
    return Table("claims", "Each claim against this study", caption, header, rows, words=(0, 1, 2))


def claims(study: Witness, results: StudyResults) -> Iterator[tuple[str, Evidence]]:
    yield from _of_alignment(study, results.design)
    concentrated = [name for name in _CONCENTRATED if study.has(name)] or _CONCENTRATED
    broad = HELD_OUT_ELSEWHERE if study.measures(HELD_OUT_ELSEWHERE) else HELD_OUT
    yield (
        "Data with wide coverage generalises better than concentrated data.",
        agreed(study.moves(name, broad, +1) for name in concentrated),
    )
    yield (
        "Data with wide coverage spreads adaptation over more parameters.",
        agreed(study.moves(name, "mean_update_effective_rank", -1) for name in concentrated),
    )
    yield (
        "The two regimes leave different marks in the spectra.",
        agreed(study.differs(name, "median_alpha", "median_hill_alpha") for name in concentrated),
    )
    yield (
        "A large learning rate without decay leaves fewer matrices well conditioned (Stuck).",
        study.moves("lr_control", _SHARE, -1),
    )
    yield (
        "After repetition, the well-conditioned share recovers (Recover).",
        study.recovers("repetition", _SHARE),
    )
    yield (
        "Losing rare patterns leaves a lasting gap in that share (Gap).",
        study.moves("frequency", _SHARE, -1),
    )
    yield (
        "Attention separates the data conditions, and the MLP hardly does.",
        agreed(
            all_of([study.differs(name, _ATTENTION), study.stays(name, _MLP)])
            for name in concentrated
        ),
    )
    moved = study.moves("lr_control", "mean_change_variance", +1)
    yield (
        "Change variance follows the learning rate, and not the data.",
        all_of([moved, *(study.stays(name, "mean_change_variance") for name in concentrated)]),
    )
    yield (
        "Duplicated prompts change scores without changing the regime.",
        _of_duplicates(study, results),
    )
    yield (
        "Released models carry the same marks.",
        untested("A study trains its own models. shadows inspect examines released ones."),
    )


def _of_alignment(study: Witness, design: Sequence[Declaration]) -> Iterator[tuple[str, Evidence]]:
    # Of several shares of a benchmark, the largest is the claim's fairest test.
    doses = [(dose, one.name) for one in design if one.control for dose in one.doses]
    doses.sort(key=lambda pair: pair[0].share)
    largest = {dose.benchmark: name for dose, name in doses if not dose.contaminated}
    gains = [study.moves(name, f"{b}/logprob", +1) for b, name in largest.items()]
    shadows = [
        study.moves(name, f"{b}/shadow", +1)
        if gain.outcome == "Supported"
        else untested(f"No gain on {b} is shown, so none can be narrow.")
        for (b, name), gain in zip(largest.items(), gains, strict=True)
    ]
    costs = [study.moves(name, HELD_OUT, +1) for name in largest.values()]
    for claim, found in (
        ("Benchmark-aligned data raises that benchmark's score.", gains),
        ("The gain is narrow: it shrinks when the same items are reworded.", shadows),
        ("Benchmark-aligned data limits broader development.", costs),
    ):
        yield claim, agreed(found) if found else untested("No condition aligns with a benchmark.")


def _of_duplicates(study: Witness, results: StudyResults) -> Evidence:
    if (refills := results.tables.get("refills")) is not None and "shares_moved" in refills:
        moved = refills.loc[refills["condition"] == "deduplicated", "shares_moved"]
        if (moved < _SAME_SHARES).any():
            return untested("Removal left the prompts' shares as they were.")
    ends = tuple(f"_{form}/{CATEGORY_MEAN}" for form in ("trained", "reworded", "unseen"))
    means = [name for name in study.metrics_of("deduplicated") if name.endswith(ends)]
    regime = study.stays("deduplicated", "median_hill_alpha")
    if not means:
        return regime if not study.has("deduplicated") else untested("No category was scored.")
    return all_of([study.differs("deduplicated", *means), regime])
