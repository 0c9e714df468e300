"""The ledger: each choice that a study has made from its own results, in the order of time.

A round runs, is analysed, and appends an entry. `expand` reads the entries beside the settings,
so a command that is killed leaves a sound study, and goes on from the last entry.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, TypeVar

from diagnostics.effects.looks import Look
from pipeline.config.runs.table import Branch, RunTable, Start
from pipeline.config.settings import Settings
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.schema import parse

LEDGER = Format("benchmark-shadows-ledger", 1)


@dataclass(frozen=True)
class Trials:
    """A round of `shadows tune`. Its runs are in the study until its scores follow."""

    #: The fingerprint of the search: its question, and all that decides the baseline's scores.
    search: str
    condition: str
    #: Of that condition, from `settings_of`.
    settings: str
    #: The training keys that each trial sets.
    training: tuple[dict[str, Any], ...]
    seeds: tuple[int, ...]
    kind: Literal["trials"] = "trials"


@dataclass(frozen=True)
class TrialScores:
    """Of the trials in the entry before: a row each, a column a seed, None where one diverged."""

    scores: tuple[tuple[float | None, ...], ...]
    kind: Literal["scores"] = "scores"


@dataclass(frozen=True)
class Tuned:
    """The end of a search."""

    search: str
    chosen: dict[str, Any]
    kind: Literal["tuned"] = "tuned"


@dataclass(frozen=True)
class Confirmation:
    """What `--confirm` of `shadows mixture` or `explain` chose, for the conditions that name it."""

    why: str
    #: By condition, its operations.
    data: dict[str, tuple[dict[str, Any], ...]]
    pairs: tuple[tuple[str, str], ...]
    kind: Literal["mixes", "leads"] = "mixes"


@dataclass(frozen=True)
class AddedSeeds:
    condition: str
    #: From `settings_of`. The seeds stay with these settings, whatever they are then called.
    settings: str
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class Seeds:
    """A round of `shadows decide`."""

    added: tuple[AddedSeeds, ...]
    kind: Literal["seeds"] = "seeds"


Entry = Trials | TrialScores | Tuned | Confirmation | Seeds | Look
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    @classmethod
    def read(cls, layout: Layout) -> "Ledger":
        if not layout.ledger.exists():
            return cls()
        content = LEDGER.read_if_valid(layout.ledger, "entries")
        with suppress(InputError):
            if content:
                return parse(cls, {"entries": content["entries"]})
        raise InputError(
            f"{layout.ledger} is damaged, and holds choices that the study depends on. "
            "Restore it from Git, or undo your edit."
        )

    def write(self, layout: Layout) -> None:
        LEDGER.write(layout.ledger, {"entries": self.entries})

    def then(self, *entries: Entry) -> "Ledger":
        return Ledger((*self.entries, *entries))

    def every(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    @property
    def open_trials(self) -> Trials | None:
        last = self._of_tuning[-1:]
        return last[0] if last and isinstance(last[0], Trials) else None

    def scores_of(self, trials: Trials) -> TrialScores | None:
        following = (later for earlier, later in pairwise(self._of_tuning) if earlier == trials)
        return next((entry for entry in following if isinstance(entry, TrialScores)), None)

    @property
    def _of_tuning(self) -> list[Trials | TrialScores | Tuned]:
        return [entry for entry in self.entries if isinstance(entry, Trials | TrialScores | Tuned)]

    def confirmation(self, number: Any, key: str) -> Confirmation:
        """Entries count from 1."""
        entry = dict(enumerate(self.entries, 1)).get(number) if isinstance(number, int) else None
        if not isinstance(entry, Confirmation):
            raise InputError(
                f"{key}.ledger is {number}, and ledger.json has no operations in that entry. "
                "Restore that file from Git, or delete the condition."
            )
        return entry


def with_chosen_data(settings: Settings, ledger: Ledger) -> Settings:
    """A condition with the key `ledger` takes its operations from that entry."""
    conditions, pairs = dict(settings.conditions), list(settings.comparison.pairs)
    for name, written in settings.conditions.items():
        if isinstance(written, Mapping) and written.get("ledger") is not None:
            entry = ledger.confirmation(written["ledger"], f"conditions.{name}")
            if name not in entry.data:
                raise InputError(
                    f"conditions.{name}.ledger names an entry that has only "
                    f"{', '.join(entry.data)}. Give the condition its name back."
                )
            conditions[name] = {"data": list(entry.data[name]), **written}
            pairs += [
                p for p in entry.pairs if p[0] == name and p[1] in conditions and p not in pairs
            ]
    comparison = replace(settings.comparison, pairs=tuple(pairs))
    return replace(settings, conditions=conditions, comparison=comparison)


def settings_of(name: str, table: RunTable, settings: Settings) -> str:
    """The fingerprint of what a condition trains, and on what, without any name."""
    instructions = (settings.instructions, settings.tuning.removed_fraction)
    stretches = [
        [
            one.model,
            replace(one.training, save_every=1),
            _unnamed(one.start),
            instructions if one.reads == "examples" else None,
            [(each.data, each.window) for each in table.lineage(one.name) if each.data],
        ]
        for one in (table.conditions[name], *table.trunks(name))
    ]
    target = [settings.target] if settings.target.tokens else []
    return fingerprint([settings.source.text_only(), stretches, *target])


def _unnamed(start: Start) -> Start:
    """Only its name is known of a trunk in another study, whose folder may move.

    Whether seeds share a trunk goes by how many it has, so that is no setting either.
    """
    if not isinstance(start, Branch):
        return start
    return replace(start, condition=start.condition if start.study else "", study=None, seed=None)


def with_seeds(table: RunTable, added: Mapping[str, Sequence[int]]) -> RunTable:
    """These conditions gain these seeds, and so do the controls and trunks that they need."""
    conditions, pending = dict(table.conditions), list(added.items())
    while pending:
        name, seeds = pending.pop()
        one = conditions[name]
        conditions[name] = replace(one, seeds=tuple(dict.fromkeys([*one.seeds, *seeds])))
        pending += [(other, seeds) for other in one.needs_seeds_of]
    return replace(table, conditions=conditions)


def with_added_seeds(table: RunTable, ledger: Ledger, settings: Settings) -> RunTable:
    """Two conditions may have equal settings, as a grid's cell and a control for the rate do."""
    every = [added for entry in ledger.every(Seeds) for added in entry.added]
    names: dict[str, list[str]] = {}
    for name in table.conditions if every else ():
        names.setdefault(settings_of(name, table, settings), []).append(name)
    seeds: dict[str, list[int]] = {}
    for added in every:
        equal = names.get(added.settings, [])
        for name in [added.condition] if added.condition in equal else equal:
            seeds.setdefault(name, []).extend(added.seeds)
    return with_seeds(table, seeds)
