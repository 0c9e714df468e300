"""A study's sampled mixtures as a table, and the conditions that confirm a proposal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from data_interventions.corpus.target import real_sizes
from data_interventions.corpus.view import open_corpus
from data_interventions.pool.store import Pool
from diagnostics.mixture.mixture import Mixture
from pipeline.api.finished_runs import RUN, Results
from pipeline.api.rounds import add_conditions
from pipeline.config.ledger import Confirmation
from pipeline.config.params import load_study
from pipeline.config.runs.mixtures import OPERATION, MixturesConfig
from pipeline.config.runs.table import Condition, RunTable
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.shares import capped

#: What the columns of weights begin with, which no score does.
WEIGHT = "weight:"
_MIXES = NATURAL, BALANCED, PROPOSED = "mix_natural", "mix_balanced", "mix_proposed"
_FRESH_SEEDS = 3
#: A run's text is less than the pool's, by duplicates and what overlaps test items.
_ROOM_FOR_LOSSES = 1.25


@dataclass(frozen=True, eq=False)
class StudyMixtures:
    layout: Layout
    table: RunTable
    config: MixturesConfig
    #: The sampled conditions of one cell of the grid.
    sampled: list[Condition]
    notes: list[str]
    #: The tokens of the real run, if the study has a target.
    target: float | None

    @classmethod
    def of(cls, results: Results) -> "StudyMixtures":
        if not results.layout:
            raise InputError("An import has no weights of domains. Give a table with a row a run.")
        with results.layout.entered():
            study = load_study(results.layout)
        every = [c for c in study.table.reported if any(o["op"] == OPERATION for o in c.data)]
        if not (study.mixtures and every):
            raise InputError(
                "The study has no sampled mixtures. Add them with shadows configure "
                "'+mixtures={count:32}' and run it, or give a table."
            )
        # The cell with the most tokens; of several, the first.
        cell = max(every, key=lambda one: one.training.tokens).factors
        sampled = [one for one in every if one.factors == cell]
        levels = ", ".join(f"{factor} {level}" for factor, level in cell.items())
        notes = [f"Only the mixtures at {levels} are fitted."] if len(sampled) < len(every) else []
        notes, target = results.notes + notes, study.target.tokens
        return cls(results.layout, study.table, study.mixtures, sampled, notes, target)

    def runs(self, results: Results) -> pd.DataFrame:
        """A row a run: the shares that its window really had, and its final scores."""
        names = [one.name for one in self.sampled]
        shares = results.table("domains")
        shares = shares[shares["condition"].isin(names) & (shares["part"] == "window")]
        if shares.empty:
            raise InputError("The sampled mixtures have no results yet. Run the study first.")
        weights = shares.pivot_table("share", RUN, self.config.by, "sum", fill_value=0.0)
        scores = results.final(results.table("measurements"))
        by_kind = results.table(
            "scores_by_kind", *RUN, "step", "benchmark", "kind", "metric", "value"
        )
        by_domain = results.final(by_kind)
        by_domain = by_domain[
            (by_domain["benchmark"] == "heldout_in_domain")
            & (by_domain["metric"] == "bits_per_byte")
        ]
        by_domain["metric"] = [f"domain/{kind}/bits_per_byte" for kind in by_domain["kind"]]
        wide = pd.concat([scores, by_domain]).pivot_table("value", RUN, "metric")
        return weights.add_prefix(WEIGHT).join(wide, how="inner")

    def available(self, domains: list[str], results: Results) -> dict[str, float]:
        """The real tokens of each domain, also of one that an operation brings in."""
        sizes = dict[str, float]()
        for pool in self._pools():
            for (source, domain), size in zip(pool.domains, real_sizes(pool, {}), strict=True):
                name = source if self.config.by == "source" else domain
                sizes[name] = sizes.get(name, 0.0) + float(size)
        if self.target:
            rows = results.table("epochs", "condition", "by", self.config.by, "size")
            rows = rows[rows["condition"].isin([one.name for one in self.sampled])]
            if (rows := rows[rows["by"] == self.config.by]).empty:
                raise InputError("The runs are from before target.tokens. Run the study again.")
            sizes |= dict(zip(rows[self.config.by], rows["size"].astype(float), strict=True))
        if unknown := [name for name in domains if name not in sizes]:
            raise InputError(
                f'The size of "{unknown[0]}" is unknown, since no corpus here has its text. Run '
                "`dvc repro` or `dvc pull`, or give every size with --available."
            )
        return sizes

    def _pools(self) -> list[Pool]:
        """The study's, and those that operations have added. Rewritten text has no sources."""
        main, added = Pool(self.layout.pool), dict[str, Pool]()
        for view in (self.layout.view(one.runs[0]) for one in self.sampled):
            if view.exists():
                pools = open_corpus(view, main.folder).dataset.pools[1:]
                added |= {pool.identity: pool for pool in pools if "sources" in pool.manifest}
        return [main, *added.values()]

    @property
    def tokens(self) -> int:
        """What the window takes in the target, or else in the longest cell of the control."""
        origin, (start, end) = self.control, self.config.window
        cells = [one for one in self.table.reported if one.origin == origin]
        tokens: float = max(one.training.tokens for one in cells)
        if self.target:  # a branch stands for its part of the real run
            own = self.sampled[0]
            first = [own, *self.table.trunks(own.name)][-1]
            tokens = self.target * own.training.tokens / first.training.tokens
        return round((end - start) * tokens)

    @property
    def control(self) -> str:
        return self.table.conditions[str(self.sampled[0].compare_to)].origin

    def confirm(self, result: Mixture, max_repeats: float) -> str:
        """Put the three mixes in the ledger and in the study, and say what was added."""
        conditions, best = self._mixes(result.mixture, max_repeats), result.validation.iloc[0]
        if len(conditions) == 1:
            return "The proposal is the natural mix, so there is nothing to confirm."
        entry = Confirmation(
            f"Fitted to {best['runs']} runs by the model {best['model']}, whose error in "
            f"cross-validation was {best['rmse']:.3g}.",
            {name: tuple(condition.pop("data")) for name, condition in conditions.items()},
            ((PROPOSED, BALANCED),) if len(conditions) == len(_MIXES) else (),
        )
        add_conditions(self.layout, entry, conditions, "mixture", replaces=_MIXES)
        return (
            f"Added {', '.join(conditions)} to conf/conditions/, with the seeds "
            f"{conditions[PROPOSED]['seeds']}. Run the study to compare them."
            + " The proposal is the natural mix."
            * (NATURAL not in conditions)
        )

    def _mixes(self, proposal: pd.DataFrame, max_repeats: float) -> dict[str, dict[str, Any]]:
        """On seeds that no run of the search has."""
        others = [one for one in self.table.reported if one.origin not in _MIXES]
        first = 1 + max(seed for one in others for seed in one.seeds)
        caps = proposal["cap"].to_numpy()
        mixes = {
            NATURAL: capped(proposal["natural"].to_numpy(), caps),
            BALANCED: capped(np.ones(len(caps)), caps),
            PROPOSED: proposal["weight"].to_numpy(),
        }
        if np.allclose(mixes[PROPOSED], mixes[NATURAL], atol=1e-4):
            del mixes[NATURAL]
        control = NATURAL if NATURAL in mixes else PROPOSED
        if any(np.allclose(mixes[BALANCED], mixes[n], atol=1e-4) for n in mixes if n != BALANCED):
            del mixes[BALANCED]
        # With a target the weights alone decide the epochs, and one pass is no limit.
        passes = 1.0 if self.target else max(1.0, _ROOM_FOR_LOSSES * max_repeats)
        return {
            name: {
                "label": f"{name.removeprefix('mix_').capitalize()} mix",
                "data": [
                    {
                        "op": "reweight",
                        "weights": dict(
                            zip(proposal["domain"], own.round(6).tolist(), strict=True)
                        ),
                        "by": self.config.by,
                        "max_passes": passes,
                    }
                ],
                "window": list(self.config.window),
                "base": self.control,
                "compare_to": None if name == control else control,
                "seeds": list(range(first, first + _FRESH_SEEDS)),
            }
            for name, own in mixes.items()
        }
