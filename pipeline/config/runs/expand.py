"""From the settings and the ledger to the table of runs, as one pure function."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pipeline.config.idle import check_differences
from pipeline.config.ledger import (
    Ledger,
    Trials,
    settings_of,
    with_added_seeds,
    with_chosen_data,
    with_seeds,
)
from pipeline.config.runs.conditions import (
    DEFAULT_CONTROL,
    ConditionConfig,
    check_known,
    check_seeds,
    parse_conditions,
    placebo_name,
)
from pipeline.config.runs.doses import slug
from pipeline.config.runs.grid import Factor, Level, apply_levels, parse_grid
from pipeline.config.runs.imports import add_imports, split_imports
from pipeline.config.runs.mixtures import mixture_conditions
from pipeline.config.runs.starts import (
    StartConfig,
    annealing,
    branch_of,
    check_branch,
    check_insertions_stay,
    other_studys,
)
from pipeline.config.runs.table import (
    Branch,
    Condition,
    PlannedContrast,
    Released,
    RunTable,
    Scratch,
    Start,
)
from pipeline.config.settings import Settings
from pipeline.layout import TRIAL
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.schema import parse, plain
from train.config import ModelConfig, TrainingConfig

#: By factor, the levels of a cell that change the study's settings.
Cell = Mapping[str, str]

_BUDGET = ("steps", "batch_size", "sequence_length")
_MOST_CELLS = 1000
_LONGEST_NAME = 200


def expand(settings: Settings, root: Path = Path(), ledger: Ledger | None = None) -> RunTable:
    """Every run of the study in `root`, and every contrast between them.

    No file is read, but for the record of another study's run that a condition starts from.
    """
    check_seeds(settings.seeds, "seeds")
    ledger = ledger or Ledger()
    settings = with_chosen_data(settings, ledger)
    trained, imports = split_imports(settings)
    expansion = _Expansion(trained, root)
    for name in expansion.configs:
        for cell in expansion.cells(name):
            expansion.add(name, cell)
    pairs = list(expansion.pairs())
    conditions = expansion.in_order_of_levels()
    if len({name.lower() for name in conditions}) < len(conditions):
        raise InputError("conditions: two names differ only in letter case. Rename one.")
    check_differences(RunTable(conditions), expansion.factors)
    # The mixes have fresh seeds, which their trunks then need too.
    fresh = {n: c.seeds for n, c in conditions.items() if expansion.configs[c.origin].ledger}
    table = with_added_seeds(with_seeds(RunTable(conditions), fresh), ledger, settings)
    if trials := ledger.open_trials:
        table = expansion.with_trials(table, trials)
    check_insertions_stay(table)
    own = [(one.name, one.compare_to) for one in table.reported if one.compare_to]
    contrasts = (_contrast(table, *pair) for pair in dict.fromkeys([*own, *pairs]))
    return add_imports(replace(table, contrasts=tuple(contrasts)), imports, settings)


def baseline_of(table: RunTable) -> Condition:
    """The condition that `shadows tune` looks at: of a grid's cells, the one at no level."""
    baselines = [one for one in table.reported if one.reads == "tokens" and not one.compare_to]
    usual = DEFAULT_CONTROL["conditions"]
    return min(baselines, key=lambda c: (c.origin != usual, c.first_step > 0, c.name != c.origin))


def _baseline(configs: Mapping[str, ConditionConfig]) -> str:
    baselines = [name for name, config in configs.items() if config.compare_to is None]
    baselines.sort(key=lambda name: configs[name].start is not None)
    usual = DEFAULT_CONTROL["conditions"]
    # Without any there is a circle, which is refused where it is walked.
    return usual if usual in baselines else next(iter(baselines or configs))


class _Expansion:
    """Makes each cell of each condition once, after the conditions that it needs."""

    def __init__(self, settings: Settings, root: Path) -> None:
        self.settings, self.root, tuning = settings, root, settings.tuning
        pretraining = parse_conditions(settings.conditions, "conditions")
        if not pretraining:
            raise InputError("conditions is empty. Add a file to conf/conditions/.")
        self.mixtures: dict[str, Any] = {}
        if mixtures := settings.mixtures:
            check_known(mixtures.compare_to, pretraining, "mixtures.compare_to")
            control, seed = _baseline(pretraining), settings.seeds[0]
            self.mixtures = mixture_conditions(mixtures, pretraining, control, seed)
            pretraining = parse_conditions(settings.conditions | self.mixtures, "conditions")
        written = settings.follow_ups if tuning.enabled else {}
        self.fine_tuning = parse_conditions(written, "follow_ups")
        for name in self.fine_tuning:
            if name.lower() in map(str.lower, pretraining):
                raise InputError(f"follow_ups.{name} has the name of a condition. Rename one.")
        if self.fine_tuning:
            check_known(tuning.start, pretraining, "tuning.start")
        self.trunk = None if tuning.pretrained else tuning.start or _baseline(pretraining)
        self.configs = pretraining | self.fine_tuning
        for name, config in self.configs.items():
            trunk = config.start.trunk_here if config.start else None
            check_known(trunk, pretraining, f"{self._key(name)}.start.condition")
        self.factors = {
            f.name: f for f in parse_grid(settings.grid, settings.model, settings.training)
        }
        self.crossed = {
            name: self._crossed(factor, tuple(pretraining)) for name, factor in self.factors.items()
        }
        self.made: dict[str, Condition] = {}
        self._makers: dict[str, tuple[str, Cell]] = {}

    def _key(self, name: str) -> str:
        """The name of a dose or a placebo is that of its entry, with a suffix."""
        if name in self.mixtures:
            return "mixtures"
        group = "follow_ups" if name in self.fine_tuning else "conditions"
        entries = [e for e in getattr(self.settings, group) if f"{name}_".startswith(f"{e}_")]
        return f"{group}.{max(entries, key=len, default=name)}"

    def _needs(self, name: str) -> list[str]:
        config, start = self.configs[name], self._start_of(name)
        trunk = start.trunk_here if start else self.trunk if name in self.fine_tuning else None
        return [other for other in (config.base, config.compare_to, trunk) if other]

    def _start_of(self, name: str) -> StartConfig | None:
        """A condition's own `start`, or else that of its base or its control."""
        config = self.configs[name]
        for _ in self.configs:  # a circle is refused where it is walked
            if config.start or not (earlier := config.base or config.compare_to):
                break
            config = self.configs[earlier]
        return config.start

    def _crossed(self, factor: Factor, usual: tuple[str, ...]) -> set[str]:
        """The conditions that a factor names, and all that those need."""
        pending, crossed = [], set()
        for entry in usual if factor.conditions is None else factor.conditions:
            doses = [name for name in self.configs if self._key(name).partition(".")[2] == entry]
            pending += doses or [entry]
        while pending:
            name = pending.pop()
            check_known(name, self.configs, f"grid.{factor.name}.conditions")
            if name not in crossed:
                crossed.add(name)
                pending += self._needs(name)
                pending += [placebo_name(name)] if self.configs[name].placebo else []
        return crossed

    def cells(self, *names: str) -> Iterator[Cell]:
        """The cells of the factors that cross all these conditions."""
        factors = [f for f in self.factors.values() if self.crossed[f.name].issuperset(names)]
        if (count := prod(len(factor.levels) for factor in factors)) > _MOST_CELLS:
            raise InputError(
                f"grid gives {names[0]} {count:,} cells, and the limit is {_MOST_CELLS:,}. "
                "Drop levels, or narrow a factor with `conditions`."
            )
        for levels in product(*(factor.levels for factor in factors)):
            chosen = zip(factors, levels, strict=True)
            yield {factor.name: level for factor, level in chosen if level != factor.unchanged}

    def add(self, name: str, cell: Cell, waiting: tuple[str, ...] = ()) -> Condition:
        key = self._key(name)
        if name in waiting:
            raise InputError(
                f"{key}: compare_to, base or start goes in a circle, a cycle of "
                f"{' -> '.join((*waiting, name))}. Give the baseline compare_to: null and no start."
            )
        levels = (f"_{factor}-{slug(level)}" for factor, level in cell.items())
        own = name + (TRIAL + cell[TRIAL] if TRIAL in cell else "".join(levels))
        if self._makers.setdefault(own, (name, cell)) != (name, cell) or len(own) > _LONGEST_NAME:
            raise InputError(
                f'grid: a cell cannot be named "{own}", which is taken or has over '
                f"{_LONGEST_NAME} characters. Rename a condition, a factor or a level."
            )
        if own not in self.made:
            needed = {other: self.add(other, cell, (*waiting, name)) for other in self._needs(name)}
            self.made[own] = self._condition(name, own, cell, needed, key)
        return self.made[own]

    def _condition(
        self, name: str, own: str, cell: Cell, needed: Mapping[str, Condition], key: str
    ) -> Condition:
        config, settings = self.configs[name], self.settings
        base, control = needed.get(config.base or ""), needed.get(config.compare_to or "")
        levels = [self.factors[factor].levels[level] for factor, level in cell.items()]
        place = ", ".join(f"{factor} {level}" for factor, level in cell.items())
        model, training = apply_levels(
            levels, settings.model, settings.training, f"grid ({place}): "
        )
        rate_ratio = training.learning_rate / settings.training.learning_rate

        start: Start = Released(model.pretrained, model.revision) if model.pretrained else Scratch()
        if name in self.fine_tuning:
            training = _overridden(
                training, settings.tuning.training, rate_ratio, "tuning.training"
            )
        written, trunk = self._start_of(name), None
        if written and written.pretrained:
            start = Released(written.pretrained, written.revision)
            model = ModelConfig(pretrained=written.pretrained, revision=written.revision)
        elif written:
            trunk = needed.get(written.trunk_here or "")
            trunk = trunk or other_studys(written, self.root, model, f"{key}.start")
            start = branch_of(written, trunk, name in self.fine_tuning, f"{key}.start")
            model = trunk.model
        elif name in self.fine_tuning:
            trunk = needed.get(self.trunk or "")
            model, start = self._fine_tuning_start(trunk)

        inherited = base.training if base else training
        if trunk and isinstance(start, Branch) and name not in self.fine_tuning:
            base = _base_of_branch(base, control, start, key)
            if not base or base.start != start:
                inherited = replace(annealing(trunk, start.step), save_every=training.save_every)
        if written and written.steps and (config.start or not base):
            inherited = replace(inherited, steps=written.steps)
        condition = Condition(
            name=own,
            label=(config.label or name) + (f" ({place})" if cell else ""),
            seeds=config.seeds or (control.seeds if control else settings.seeds),
            model=model,
            training=_overridden(inherited, config.training, rate_ratio, f"{key}.training"),
            reads="examples" if name in self.fine_tuning else "tokens",
            start=start,
            data=config.data,
            window=(config.window[0], config.window[1]),
            declared=tuple(sorted(config.training)),
            base=base.name if base else None,
            compare_to=control.name if control else None,
            origin=name,
            key=key,
            factors={
                factor.name: level
                for factor in self.factors.values()
                if name in self.crossed[factor.name]
                and (level := cell.get(factor.name, factor.unchanged)) is not None
            },
            check=config.check,
            placebo_of=next(
                (n for n, c in self.configs.items() if c.placebo and placebo_name(n) == name), None
            ),
            keep_states=config.keep_states,
        )
        if written and trunk and condition.reads == "tokens":
            bases = RunTable(self.made).lineage(base.name) if base else []
            given = {k for one in (*bases, condition) if one.start == start for k in one.declared}
            check_branch(condition, trunk, given | ({"steps"} if written.steps else set()), key)
        self._check(condition, trunk, key)
        self._check_levels_apply(condition, control)
        return condition

    def _fine_tuning_start(self, trunk: Condition | None) -> tuple[ModelConfig, Start]:
        if trunk:
            return trunk.model, Branch(trunk.name, trunk.last_step)
        name, revision = str(self.settings.tuning.pretrained), self.settings.tuning.revision
        return ModelConfig(pretrained=name, revision=revision), Released(name, revision)

    def _check(self, condition: Condition, trunk: Condition | None, key: str) -> None:
        if len(set(condition.window_steps)) == 1:
            raise InputError(
                f"{key}.window is {list(condition.window)}, which holds none of "
                f"{condition.training.steps} steps. Widen it."
            )
        start, control = condition.start, self.made.get(condition.compare_to or "")
        if control and control.start != start:
            raise InputError(
                f"{key} has another start than its control, {control.name}, so a difference could "
                "not be laid to its data. Give it compare_to: null, or a control with its start."
            )
        shares_trunk = isinstance(start, Branch) and start.seed is not None
        follows = condition.trunk_here and self.configs[condition.origin].ledger
        for other in filter(None, (control, None if shares_trunk or follows else trunk)):
            if lacking := sorted(set(condition.seeds) - set(other.seeds)):
                raise InputError(
                    f"{key} has seed {lacking[0]}, and needs a run of {other.name} with that seed. "
                    "Give both the same `seeds`."
                    + " Or let all seeds share one trunk, with start.seed."
                    * (other is trunk)
                )
        if condition.reads == "tokens":
            return
        if own := [setting for setting in _BUDGET if setting in condition.declared]:
            raise InputError(
                f"{key}.training.{own[0]}: fine-tuning runs share one budget. "
                f"Set tuning.training.{own[0]}."
            )
        earlier = RunTable(self.made).lineage(condition.base) if condition.base else []
        if sum(len(each.data) for each in (*earlier, condition)) > 1:
            raise InputError(
                f"{key} and its bases have several removals between them. Keep one, and base it "
                "on a condition that has none."
            )
        longest = trunk.training.sequence_length if trunk else None
        length = condition.training.sequence_length
        if longest and length > longest and not condition.model.pretrained:
            raise InputError(
                f"tuning.training.sequence_length is {length}, but the model of its start takes at "
                f"most {longest} tokens. Lower it, or raise training.sequence_length."
            )

    def _check_levels_apply(self, condition: Condition, control: Condition | None) -> None:
        """Cells whose baseline overrides their level would be equal, and seem to agree."""
        for one in RunTable(self.made).lineage(control.name) if control else [condition]:
            own = {f"training.{key}" for key in one.declared if key != "learning_rate"}
            for factor in (self.factors[name] for name in condition.factors):
                if both := [key for level in factor.levels.values() for key in level.keys & own]:
                    raise InputError(
                        f"grid.{factor.name} varies {both[0]}, which {one.key} sets itself, so the "
                        f"cells of {condition.origin} would not differ in it. Remove the key "
                        "there, or narrow the factor with `conditions`."
                    )

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The contrasts beyond each condition's own, in each cell that both sides have."""
        placebos = [(name, placebo_name(name)) for name, c in self.configs.items() if c.placebo]
        for first, second in (*self.settings.comparison.pairs, *placebos):
            for name in (first, second):
                check_known(name, self.configs, "comparison.pairs")
            for cell in self.cells(first, second):
                one, other = self.add(first, cell), self.add(second, cell)
                if cause := _why_not_paired(one, other):
                    raise InputError(
                        f"comparison.pairs: {one.name} and {other.name} {cause}. Drop the pair."
                    )
                yield one.name, other.name

    def in_order_of_levels(self) -> dict[str, Condition]:
        """What a condition needs comes first, and the cells of one condition stay together."""
        origins = list(dict.fromkeys(condition.origin for condition in self.made.values()))
        ranks = {origin: rank for rank, origin in enumerate(origins)}
        return dict(sorted(self.made.items(), key=lambda item: ranks[item[1].origin]))

    def with_trials(self, table: RunTable, trials: Trials) -> RunTable:
        """The baseline at each setting of a round, as cells that no table of results has.

        A round is void once the baseline has changed.
        """
        baseline = table.conditions.get(trials.condition)
        if not baseline or settings_of(baseline.name, table, self.settings) != trials.settings:
            return table
        levels = {fingerprint(keys)[:8]: Level(training=keys) for keys in trials.training}
        self.factors[TRIAL], self.crossed[TRIAL] = Factor(TRIAL, levels, None, None), set()
        names = tuple(self.add(baseline.origin, {TRIAL: level}).name for level in levels)
        new = {n: replace(one, seeds=()) for n, one in self.made.items() if not one.reported}
        seeds = dict.fromkeys(names, trials.seeds)
        table = replace(table, conditions=table.conditions | new, trials=names)
        for trunk in (one.trunk_here for name in names for one in (new[name], *table.trunks(name))):
            if trunk and trunk.seed is not None:
                seeds[trunk.condition] = (trunk.seed,)
        return with_seeds(table, seeds)


def _base_of_branch(
    base: Condition | None, control: Condition | None, start: Branch, key: str
) -> Condition | None:
    """A branch has its trunk's data through its start. Another study's operations are not known."""
    if base is None or base.start == start or (start.study and not base.first_step):
        return base
    if base is not control and base.name != start.condition:
        raise InputError(
            f"{key}.base is {base.name}, but a branch goes on with the data and settings of its "
            f"trunk, {start.condition}. Remove the key, or name a condition with the same start."
        )
    return None


def _overridden(
    base: TrainingConfig, changes: Mapping[str, Any], rate_ratio: float, key: str
) -> TrainingConfig:
    """In a cell with another learning rate, one that is set here keeps its ratio to the study's."""
    if "save_every" in changes:
        raise InputError(f"{key}.save_every: all runs share one. Set training.save_every.")
    training = parse(TrainingConfig, plain(base) | dict(changes), key)
    if "learning_rate" in changes and rate_ratio != 1:
        rate = float(f"{training.learning_rate * rate_ratio:.12g}")
        return replace(training, learning_rate=rate)
    return training


def _why_not_paired(one: Condition, other: Condition) -> str | None:
    if one.name == other.name:
        return "are one condition"
    if (one.reads, one.model, one.start) != (other.reads, other.model, other.start):
        return "start from different weights"
    if (one.training.steps, one.training.tokens) != (other.training.steps, other.training.tokens):
        return "have different budgets of steps or tokens"
    return None if set(one.seeds) & set(other.seeds) else "have no seed in common"


def _contrast(table: RunTable, condition: str, control: str) -> PlannedContrast:
    """What two conditions may differ in: all that is declared below their last common base."""
    ours, theirs = table.lineage(condition), table.lineage(control)
    shared = {one.name for one in ours} & {one.name for one in theirs}
    apart = [one for one in (*ours, *theirs) if one.name not in shared]
    declared = {key for one in apart for key in one.declared}
    if len(apart) > 1:  # two lineages may set a key to the same value
        settings = (ours[-1].training, theirs[-1].training)
        declared = {key for key in declared if len({getattr(one, key) for one in settings}) > 1}
    interventions = tuple(one.name for one in apart if one.data)
    return PlannedContrast(condition, control, interventions, tuple(sorted(declared)))
