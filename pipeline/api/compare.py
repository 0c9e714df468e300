"""`shadows.compare`: conditions against a control, from studies or from any long table."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from diagnostics.effects.analysis import OF_A_STUDY, Experiment, analyse, uncompared
from diagnostics.effects.config import (
    ComparisonConfig,
    Direction,
    FigureFormat,
    MetricRule,
    NoiseModel,
)
from diagnostics.effects.noise_floors import ITEM_COLUMNS
from diagnostics.effects.result import Comparison, frame
from diagnostics.runs.audit import AUDIT, Audit, CheckResult, Note, grouped
from diagnostics.runs.design import RATE_CONTROL, against_control
from diagnostics.runs.metrics import (
    CATEGORY_MEAN,
    check_rules,
    default_metric,
    holds_percentages,
    score_name,
)
from diagnostics.runs.readers.long_table import read_long_tables
from diagnostics.runs.readers.table_rows import Source
from diagnostics.runs.studies import combined
from pipeline.api.arguments import writable_folder
from pipeline.api.tables import (
    Names,
    Table,
    as_names,
    as_sources,
    check_choice,
    check_names,
    publish,
)
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.locations import Location
from shadows_core.numbers import Mark

if TYPE_CHECKING:
    from pipeline.api.study import Study

#: The tables that an audited comparison has, if only with no rows.
_OF_RUNS = ("scores", "training", "logs", "spectra", "changes", "heads", "concentration")
_OF_AUDITED = (*_OF_RUNS, *OF_A_STUDY, "audit", "notes")
_MOST_BREACHES = 10


@dataclass(frozen=True)
class Output:
    """Where a comparison goes, and what its page says of how it was read."""

    folder: Path | None
    figure_format: FigureFormat
    show: bool
    #: What was read, by the name that the page gives it.
    sources: Sequence[tuple[str, Source]] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    #: Of a long table: the place of each row with no value, and the columns that were not read.
    without_value: Sequence[str] = ()
    unused: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_choice("--figure-format", self.figure_format, get_args(FigureFormat))


def compare(
    tables: "Table | Study | Sequence[Table | Study]",
    control: str,
    *,
    out: str | os.PathLike[str] | None = None,
    primary: Names = (),
    direction: Mapping[str, Direction] | None = None,
    tolerance: Mapping[str, float] | None = None,
    effect: Mapping[str, float] | None = None,
    outcome: Names = (),
    rate_control: Names = (),
    factor: Names = (),
    choose_by: str | None = None,
    noise: NoiseModel | None = None,
    unpaired: bool = False,
    fixed_seeds: bool = False,
    items: pd.DataFrame | None = None,
    power: float | None = None,
    decimal: Mark | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> Comparison:
    """Compare each condition with `control`. The result has a DataFrame for each table.

    `tables` are studies or their folders, whose runs are audited; or files or DataFrames with
    `condition, seed, step, metric, value`. With `out`, the tables and `report.html` are also
    written there. `show` prints the findings; without it, the rows of `.warnings` are Python
    warnings. `items` has scores item by item, as `condition, seed, step, metric, item, value` and
    perhaps `weight`. The rest are the flags of `shadows compare`.
    """
    given = tables if isinstance(tables, list | tuple) else [tables]
    sources = as_sources([one if _is_table(one) else getattr(one, "root", one) for one in given])
    output = Output(None if out is None else writable_folder(Path(out)), figure_format, show)
    control, flags = str(control), (primary, direction, tolerance, effect, noise, fixed_seeds)
    if studies := [one for one in sources if isinstance(one, Path) and Layout(one).exists]:
        of_tables = {"--factor": factor, "--rate-control": rate_control, "--decimal": decimal}
        _check_studies(studies, sources, of_tables | {"items": items is not None}, output.folder)
        experiment, config, output = _read_studies(studies, control, output)
        config = with_flags(config, *flags)
    else:
        config = with_flags(ComparisonConfig(primary=()), *flags)
        options = (as_names(factor), as_names(rate_control), decimal, items)
        experiment, output = _read_tables(sources, control, *options, output)
        named = {"primary": as_names(primary), "outcome": as_names(outcome)}
        rules = {"direction": direction, "tolerance": tolerance, "effect": effect}
        _check_metrics(experiment.tables["measurements"], {**named, **rules})
    if unpaired:
        design = tuple(replace(one, unpaired=True) for one in experiment.design)
        experiment = replace(experiment, design=design)
    config = config if power is None else replace(config, power=power)
    return conclude(experiment, config, output, as_names(outcome), choose_by)


def with_flags(
    config: ComparisonConfig,
    primary: Names,
    direction: Mapping[str, Direction] | None,
    tolerance: Mapping[str, float] | None,
    effect: Mapping[str, float] | None,
    noise: NoiseModel | None,
    fixed_seeds: bool,
) -> ComparisonConfig:
    """A metric that is no longer primary keeps its rule."""
    check_choice("--noise", noise or config.noise, get_args(NoiseModel))
    for name, way in (direction or {}).items():
        check_choice(f"The direction of {name}", way, get_args(Direction))
    rules = {rule.metric: rule for rule in (*config.primary, *config.exploratory)}
    changes: dict[str, Mapping[str, Any]] = {"direction": direction or {}}
    changes |= {"tolerance": _sizes("tolerance", tolerance), "effect": _sizes("effect", effect)}
    for key, values in changes.items():
        for name, value in values.items():
            rules[name] = replace(rules.get(name, MetricRule(name)), **{key: value})
    names = dict.fromkeys(as_names(primary) or [rule.metric for rule in config.primary])
    return replace(
        config,
        primary=tuple(rules.pop(name, MetricRule(name)) for name in names),
        exploratory=tuple(rules.values()),
        noise=noise or config.noise,
        stopping="fixed" if fixed_seeds else "anytime",
    )


def conclude(
    experiment: Experiment,
    config: ComparisonConfig,
    output: Output,
    outcomes: Sequence[str] = (),
    choose_by: str | None = None,
) -> Comparison:
    """Audit, analyse and report. A failed audit raises `InputError`."""
    audit = experiment.audit()
    of_runs = [*_OF_AUDITED, *experiment.tables] if audit else []
    _refuse_overwriting(output, [*Comparison.names(), *of_runs])
    if audit and not audit.passed:
        _withhold(audit, output.folder, [*Comparison.names(), *of_runs])
    comparison = analyse(experiment, config, audit, list(map(MetricRule, outcomes)), choose_by)
    if not audit:
        _require_one_unit(comparison)
    _require_contrasts(experiment, comparison, is_of_studies=bool(audit and audit.runs))
    check_names("--choose-by", "metric", as_names(choose_by or ()), [*comparison.metrics["metric"]])
    if audit:
        notes = [(_run_of(note), note.message) for note in audit.notes]
        others = dict.fromkeys(_OF_RUNS, pd.DataFrame()) | dict(comparison.others)
        others["audit"] = frame(CheckResult, audit.results)
        others["notes"] = pd.DataFrame(notes, columns=["run", "message"])
        comparison = replace(comparison, others=others)
    if output.folder or output.show:
        _report(comparison, experiment, audit, output)
    remarks = [*grouped(audit.notes if audit else ()), *comparison.warnings["message"]]
    for message in () if output.show else remarks:
        warnings.warn(message, stacklevel=3)
    return comparison


def _is_table(given: object) -> bool:
    return isinstance(given, str | os.PathLike | pd.DataFrame)


def _read_tables(
    sources: Sequence[Source],
    control: str,
    factors: Sequence[str],
    rate_controls: Sequence[str],
    decimal: Mark | None,
    items: pd.DataFrame | None,
    output: Output,
) -> tuple[Experiment, Output]:
    check_choice("--decimal", decimal or ".", get_args(Mark))
    if items is not None and (absent := [c for c in ITEM_COLUMNS[:-1] if c not in items]):
        raise InputError(f'items has no column "{absent[0]}". Give {", ".join(ITEM_COLUMNS[:-1])}.')
    for folder in (one for one in sources if isinstance(one, Path) and one.is_dir()):
        raise InputError(f"{folder} is no study. Give the folder with its dvc.yaml, or a table.")
    table = read_long_tables(sources, decimal, factors)
    cells = {name: (cell.base, cell.levels) for name, cell in table.cells.items()}
    cells = cells or {name: (name, {}) for name in table.measurements["condition"].unique()}
    bases = list(dict.fromkeys(base for base, _ in cells.values()))
    check_names("--control", "condition", [control], bases)
    check_names("--rate-control", "condition", rate_controls, bases)
    design = against_control(cells, control, rate_controls or [RATE_CONTROL])
    tables = {"measurements": table.measurements}
    named = [(one.name if isinstance(one, Location) else "a DataFrame", one) for one in sources]
    return (
        Experiment(design, tables, diverged=table.diverged, items=items),
        replace(output, sources=named, without_value=table.without_value, unused=table.unused),
    )


def _check_metrics(rows: pd.DataFrame, flags: Mapping[str, Any]) -> None:
    means = [score_name(name, CATEGORY_MEAN) for name in rows["category"].unique() if name]
    for flag, names in flags.items():
        check_rules(map(MetricRule, names or ()), [*rows["metric"].unique(), *means], f"--{flag}")


def _check_studies(
    studies: Sequence[Path], sources: Sequence[Source], flags: Mapping[str, Any], out: Path | None
) -> None:
    if len(studies) < len(sources):
        other = next(one for one in sources if not any(one is study for study in studies))
        raise InputError(
            f"{other if isinstance(other, Location) else 'A DataFrame'} is no study, and "
            f"{studies[0]} is one. Give only studies, which are audited, or only tables."
        )
    for flag in (flag for flag, value in flags.items() if value):
        raise InputError(f"{flag} is for tables; a study's settings say this. Leave it out.")
    for layout in (Layout(study.resolve()) for study in studies):
        if out and out.resolve() in (layout.results, layout.tables):
            raise InputError(f"{out} holds a study's own results. Choose another --out.")


def _read_studies(
    folders: Sequence[Path], control: str, output: Output
) -> tuple[Experiment, ComparisonConfig, Output]:
    """Each as it was last run. Their configuration is not composed, and none of their code runs."""
    from pipeline.stages.compare.stage import read_study, stored_spec
    from pipeline.stages.resolve import edited_since_resolved
    from pipeline.stages.specs import read_spec

    studies, configs, sources = {}, {}, []
    labels, described = dict[str, str](), dict[str, str]()
    notes = []
    for root, name in {folder.resolve(): str(folder) for folder in folders}.items():
        layout = Layout(root)
        spec = stored_spec(layout)
        studies[name], configs[name] = read_study(spec, layout, name), spec.comparison
        report = read_spec(layout, "report").settings
        labels, described = report["labels"] | labels, report.get("descriptions", {}) | described
        sources.append((name, layout.spec("compare")))
        if edited_since_resolved(layout):
            text = (
                f"The settings of {name} have changed since it was last run, and its runs are "
                "those of the earlier settings. Run it again to compare the present ones."
            )
            notes.append(Note("studies", "", None, text))
    experiment = combined(studies, control)
    (first, config), *others = configs.items()
    notes += [
        Note("studies", "", None, f"{name} has other primary metrics. Those of {first} are used.")
        for name, own in others
        if own.primary != config.primary
    ]
    experiment = replace(experiment, notes=(*experiment.notes, *notes))
    return (
        experiment,
        config,
        replace(output, sources=sources, labels=labels, descriptions=described),
    )


def _require_one_unit(comparison: Comparison) -> None:
    """Of an accuracy or the like in a long table, where the % sign can settle it."""
    rows = comparison.warnings[comparison.warnings["kind"] == "units"]
    for metric, message in zip(rows["metric"], rows["message"], strict=True):
        if default_metric(metric, 0, 1).ceiling and not holds_percentages(metric):
            raise InputError(
                f"{message} If all are percentages, write them with the % sign, or as fractions."
            )


def _require_contrasts(experiment: Experiment, comparison: Comparison, is_of_studies: bool) -> None:
    lacking = uncompared(experiment, comparison)
    is_unpaired = all(one.unpaired for one in experiment.design)
    hint = "" if is_unpaired else " For runs that share no seeds, use --unpaired."
    shared = f"{'' if is_unpaired else 'seed, '}step and metric"
    if is_of_studies and lacking:
        condition, control = lacking[0]
        raise InputError(f"{condition} and {control} have no {shared} in common.{hint}")
    if comparison.contrasts.empty:
        control = experiment.design[0].crossed or experiment.design[0].name
        raise InputError(
            f'Nothing pairs with "{control}". Another condition needs rows with the same '
            f"{shared} as the control's, after step 0.{hint}"
        )


def _refuse_overwriting(output: Output, tables: Iterable[str]) -> None:
    if output.folder:
        written = {(output.folder / f"{name}.csv").resolve() for name in tables}
        for _, one in output.sources:
            if isinstance(one, Path) and one.resolve() in written:
                raise InputError(f"{one} would be overwritten by a result. Choose another --out.")


def _withhold(audit: Audit, folder: Path | None, tables: Iterable[str]) -> None:
    """An earlier comparison's results go, since they would pass for those of these runs."""
    if folder:
        if (folder / "verdicts.csv").exists() and (folder / "report.html").exists():
            own = [folder / f"{name}.csv" for name in tables]
            for path in (
                *own,
                folder / "report.html",
                *folder.glob("figures/*.*"),
                *folder.glob("paper/*.*"),
            ):
                path.unlink(missing_ok=True)
        audit.write(folder / "audit.json")
    notes = (replace(one.note, message=f"{one.check}: {one.detail}") for one in audit.breaches)
    lines = [f"  {line}" for line in grouped(notes)[:_MOST_BREACHES]]
    if not audit.runs:
        checks = ", ".join(dict.fromkeys(one.check for one in audit.breaches))
        lines.append(
            f"To compare the runs in spite of it, add `waive: [{checks}]` to the manifest."
        )
    raise InputError("\n".join(["The audit failed, so nothing was compared.", *lines]))


def _report(
    comparison: Comparison, experiment: Experiment, audit: Audit | None, output: Output
) -> None:
    from diagnostics.report.comparison_page import comparison_page
    from diagnostics.report.study import StudyResults

    hashes = [
        (name, file_fingerprint(one) if isinstance(one, Location) else fingerprint(one.to_csv()))
        for name, one in output.sources
    ]
    tables = {name: rows for name, rows in comparison.tables().items() if len(rows.columns)}
    results = StudyResults(
        tables,
        audit or Audit((), (), ()),
        experiment.design,
        output.labels,
        descriptions=output.descriptions,
        sources=hashes,
        without_value=output.without_value,
        unused=output.unused,
    )
    page = comparison_page(results)
    if folder := output.folder:
        _replace_audit(folder, audit, tables, [one for _, one in output.sources])
    publish(tables, page, [], folder, output.figure_format, sections_shown=2 * output.show)


def _replace_audit(
    folder: Path, audit: Audit | None, tables: Iterable[str], sources: Sequence[Source]
) -> None:
    """An earlier audit would vouch for this comparison, and its runs' tables pass for these."""
    is_of_a_study = (folder / "metrics.json").exists()
    if AUDIT.read_if_valid(folder / "audit.json") and not is_of_a_study:
        read = {one.resolve() for one in sources if isinstance(one, Path)}
        earlier = [folder / f"{name}.csv" for name in {*_OF_AUDITED} - {*tables}]
        earlier = earlier if (folder / "audit.csv").exists() else []
        for path in (
            path for path in (*earlier, folder / "audit.json") if path.resolve() not in read
        ):
            path.unlink(missing_ok=True)
    if audit:
        audit.write(folder / "audit.json")


def _run_of(note: Note) -> str:
    return note.condition + f", seed {note.seed}" * (note.seed is not None)


def _sizes(what: str, sizes: Mapping[str, float] | None) -> Mapping[str, float]:
    if sizes is not None and not (
        isinstance(sizes, Mapping)
        and all(isinstance(size, int | float) and math.isfinite(size) for size in sizes.values())
    ):
        raise InputError(f'{what} is {sizes!r}. Give a number for each metric: {{"acc": 0.01}}.')
    return sizes or {}
