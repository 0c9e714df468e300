"""The files that a study's runs leave behind, with made-up numbers, at any size.

The tests and the scaling benchmark of the comparison and the report run on these. The planted
effects are: `lr_control` lowers α and raises the change variance; `repetition` is worse on
held-out text until its window closes; `frequency` stays worse, and raises the Hill α; an aligned
condition gains ten times its share in the trained wording, and four times in others;
`deduplicated` gains on reworded prompts, and leaves the spectra alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from diagnostics.effects.config import ComparisonConfig
from diagnostics.runs.design import Declaration, Dose
from diagnostics.runs.record import Expected
from pipeline.layout import Layout, Run
from pipeline.stages import report
from pipeline.stages.compare import stage as compare
from pipeline.stages.run_files import view_fingerprint
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import PROOF, RUN

STEPS = 72
CHECKPOINTS = (0, 2, 20, 40, 60, 72)
ROLES = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
FINE_TUNING = tuple(
    Declaration(name, control, operations, (0, 2 * STEPS), kind="fine_tuning")
    for name, control, operations in (
        ("duplicated", None, ()),
        ("deduplicated", "duplicated", ("remove_repeated_prompts",)),
        ("random_removal", "duplicated", ("remove_at_random",)),
    )
)
_TASKS = {"first_letter": "spelling", "last_letter": "spelling", "last_word": "copying"}


def design(conditions: int = 6) -> tuple[Declaration, ...]:
    """The paper's four conditions, and then aligned ones at growing shares."""
    papers = (
        Declaration("coverage", None, ("balance",), (0, STEPS)),
        Declaration("lr_control", "coverage", declared=("learning_rate",)),
        Declaration("repetition", "coverage", ("repeat",), (0, STEPS // 2)),
        Declaration("frequency", "coverage", ("replace_rare_words",), (0, STEPS // 2)),
    )
    return (*papers, *map(_aligned, range(5, 5 * (conditions - 3), 5)))[:conditions]


def on_a_grid(*conditions: Declaration) -> list[Declaration]:
    """Each of them under AdamW, and then each under Muon."""
    return [
        replace(
            one,
            name=one.name + ending,
            control=one.control and one.control + ending,
            crossed=one.name,
            factors={"optimizer": level},
        )
        for level, ending in (("adamw", ""), ("muon", "_muon"))
        for one in conditions
    ]


def _aligned(percent: int) -> Declaration:
    doses = (Dose("facts", percent / 100),)
    return Declaration(f"aligned_{percent}pct", "coverage", ("align",), (0, STEPS), doses=doses)


class SyntheticStudy:
    def __init__(self, root: Path, design: Sequence[Declaration], seeds: int = 3, layers: int = 2):
        self.layout, self.design, self.layers = Layout(root), tuple(design), layers
        self.runs = [Run(declaration.name, seed) for declaration in design for seed in range(seeds)]
        self.labels = {declaration.name: declaration.name for declaration in design}
        self.descriptions: dict[str, str] = {}
        for index, run in enumerate(self.runs):
            self._write(run, np.random.default_rng(index))

    def compare(self) -> None:
        expected = tuple(
            Expected(r.condition, r.seed, f"spec-{r}", "code", "data") for r in self.runs
        )
        keys = {one.name: f"conditions.{one.name}" for one in self.design}
        spec = compare.Spec(self.design, (), expected, ComparisonConfig(), keys)
        compare.execute(spec, SimpleNamespace(layout=self.layout, workers=1, stays_on_cpu=True))

    def report(self, formats: tuple[str, ...] = ("svg",)) -> None:
        settings = {"training": {"steps": STEPS}}
        spec = report.Spec(self.design, self.labels, settings, formats, self.descriptions)
        report.execute(spec, SimpleNamespace(layout=self.layout))

    def _lineage(self, name: str | None) -> list[Declaration]:
        """A condition, its control, and so on to the baseline."""
        own = [one for one in self.design if one.name == name]
        return own and own + self._lineage(own[0].control)

    def _batches(self, run: Run) -> list[str]:
        *changing, baseline = self._lineage(run.condition)
        sources = (
            next((one.name for one in changing if step in one.window), baseline.name)
            for step in range(baseline.window_steps[1])
        )
        return [f"{source}-{run.seed}-{step}" for step, source in enumerate(sources)]

    def _write(self, run: Run, random: np.random.Generator) -> None:
        lineage, layout, batches = self._lineage(run.condition), self.layout, self._batches(run)
        declaration, fast = lineage[0], any(one.declared for one in lineage)
        rate = 0.003 if fast else 0.001
        checkpoints = [step * len(batches) // STEPS for step in CHECKPOINTS]
        hashes = {"initial_weights": fingerprint(run.seed), "tokenizer": fingerprint("bpe")}
        record = {
            **{"condition": run.condition, "seed": run.seed, "spec_fingerprint": f"spec-{run}"},
            **{"code": "code", "hashes": hashes | {"batches": fingerprint(batches)}},
            "settings": {"model": {"layers": self.layers}, "training": {"learning_rate": rate}},
            **{"steps": len(batches), "tokens": 512 * len(batches), "parameters": 10**6},
            **{"checkpoints": checkpoints, "resumed_from": [], "attempts": [{"code": "code"}]},
            "view_fingerprint": view_fingerprint(layout.view(run)),
            **{"hardware": {"device": "cpu"}, "versions": {"torch": "2.13.0"}},
        }
        RUN.write(layout.run(run) / "run.json", record)
        overlap = {"test_overlap": {"facts": 0}, "declared_overlap": [], "spec_fingerprint": "data"}
        PROOF.write(layout.proof(run) / "proof.json", overlap)
        steps = np.arange(1, len(batches) + 1)
        loss = 7 - np.log(steps) / 2 + random.normal(0, 0.05, len(steps))
        log = {"step": steps, "loss": loss, "learning_rate": rate, "grad_norm": loss / 5}
        corpus = {"tokens": [512 * len(batches)], "unique_tokens": 9000, "max_exposures": 1}
        exposures = {"part": "window", "exposures": [1, 10], "unique_tokens": [900, 10]}
        spectra, changes = self._weights(run.condition, fast, checkpoints, random)
        tables = {
            layout.run(run) / "batches.csv": {"step": steps - 1, "hash": batches},
            layout.run(run) / "log.csv": log,
            layout.proof(run) / "corpora.csv": corpus | {"unigram_entropy": 6.5},
            layout.proof(run) / "exposures.csv": exposures,
            layout.spectra(run) / "spectra.csv": spectra,
            layout.spectra(run) / "changes.csv": changes,
            layout.scores(run) / "scores.csv": _scores(declaration, run.seed, checkpoints, random),
        }
        if declaration in FINE_TUNING:
            own = _examples(declaration, len(batches))
            tables |= {layout.proof(run) / f"{name}.csv": table for name, table in own.items()}
        for path, table in tables.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            rows = pd.DataFrame(table).assign(condition=run.condition, seed=run.seed)
            rows.to_csv(path, index=False)

    def _weights(
        self, name: str, fast: bool, checkpoints: list[int], random: np.random.Generator
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        index = [checkpoints, range(self.layers), ROLES]
        rows = pd.MultiIndex.from_product(index, names=["step", "layer", "role"]).to_frame(False)
        blocks = np.where(rows["role"].isin(ROLES[:4]), "attention", "mlp")
        rows = rows.assign(
            part="decoder", block=blocks, reason="", expert=None, rows=128, columns=128
        )
        done = rows["step"] / checkpoints[-1]
        hill_drop = 0.7 if fast else 0.25 if name == "frequency" else 0.4

        def noisy(mean: "pd.Series[float]", share: float) -> "pd.Series[float]":
            return mean * random.lognormal(0, share, len(rows))

        alpha = noisy(6.5 - (4.9 if fast else 3) * done**0.3, 0.1)
        spectra = rows.assign(
            **{"alpha": alpha, "alpha_low": alpha * 0.9, "alpha_high": alpha * 1.2},
            **{"hill_alpha": noisy(2.6 - hill_drop * done, 0.004)},
            **{"xmin": noisy(0.1 + done, 0.1), "ks_distance": noisy(0.1 - done / 20, 0.1)},
            **{"tail_size": noisy(20 + 10 * done, 0.2).round(), "random_alpha": 6.4},
            **{"stable_rank": noisy(40 - 25 * done, 0.02), "random_hill_alpha": 2.6},
            **{"effective_rank": noisy(110 - 9 * done, 0.002), "random_well_conditioned_pct": 40},
        )
        bowl = 1 + (2 * rows["layer"] / self.layers - 1) ** 2
        changes = rows.assign(
            **{"relative_change": noisy(done, 0.01), "correlation": noisy(1 - done / 3, 0.002)},
            **{"change_variance": noisy(bowl * done * (3e-4 if fast else 1e-4), 0.01)},
            **{"delta_effective_rank": noisy(-9 * done, 0.03)},
            **{"update_effective_rank": noisy(60 + 20 * done, 0.003)},
        )[rows["step"] > 0]
        return spectra, pd.concat(changes.assign(reference=r) for r in ("previous", "initial"))


def _scores(
    declaration: Declaration, seed: int, steps: list[int], random: np.random.Generator
) -> pd.DataFrame:
    share, rows = sum(dose.share for dose in declaration.doses), []
    for step in steps:
        done = step / steps[-1]
        costs = {"repetition": 0.08 * (done < 0.6), "frequency": 0.05}
        cost = costs.get(declaration.name, share / 2)
        for index, name in enumerate(("in_domain", "out_of_domain", "rare_tokens")):
            bits = 3 + index - done**0.3 + seed / 50 + cost * (step > 0) + random.normal(0, 0.001)
            rows.append((step, f"heldout_{name}", "heldout", "bits_per_byte", bits, np.nan))
        trained, reworded, unseen = done * share * np.array([10, 4, 0]) - 3
        trained, reworded, unseen = random.normal([trained, reworded, unseen], 0.01)
        facts = {"logprob": trained, "logprob_reworded": reworded, "logprob_unseen": unseen}
        facts |= {"wording_gap": trained - reworded}
        rows += [(step, "facts", "knowledge", *item, np.nan) for item in facts.items()]
        rows.append((step, "facts", "knowledge", "acc", 0.25 + share * done, 0.25))
        if declaration in FINE_TUNING:
            rows += [(step, *row) for row in _instruction_scores(declaration.name, done, random)]
    columns = ["step", "benchmark", "category", "metric", "value", "chance"]
    return pd.DataFrame(rows, columns=columns).assign(stderr=0.02, items=100)


def _instruction_scores(name: str, done: float, random: np.random.Generator) -> Iterator[tuple]:
    skills = {"trained": 0.8, "reworded": 0.6 if name == "deduplicated" else 0.4, "unseen": 0.1}
    for task, category in _TASKS.items():
        for form, skill in skills.items():
            right = done * random.normal(skill, 0.005)
            yield f"{task}_{form}", f"{category}_{form}", "exact_match", right, 0.0
            yield f"{task}_{form}", f"{category}_{form}", "bits_per_byte", 4 - 4 * right, 4.0


def _examples(declaration: Declaration, steps: int) -> dict[str, dict[str, object]]:
    """The tables of a fine-tuning run's examples. Of 1,000, two prompts have 500 and 300."""
    before = np.array([500, 300, 200])
    after = {"deduplicated": [126, 76, 798], "random_removal": [201, 121, 678]}
    after, removed = np.array(after.get(declaration.name, before)), 598 * bool(declaration.control)
    refills = {"steps": [steps], "tokens": 512 * steps, "example_tokens": 400 * steps}
    refills |= {"response_tokens": 40 * steps, "examples": 1000, "too_long": 0, "reserve": 900}
    refills |= {"removed": removed, "kept": 1000 - removed, "from_reserve": removed}
    refills |= {"from_extra_passes": 0, "passes": 1.0, "max_exposures": 1}
    refills |= {"distinct_prompts": 2 + after[-1], "shares_unmoved": False, "notice": ""}
    prompts = {"rank": [1, 2, None], "prompt": ["Give the first letter.", "Give the last.", ""]}
    for when, counts in (("before", before), ("after", after)):
        prompts |= {f"examples_{when}": counts, f"share_{when}": counts / 1000}
    fates = {"split": ["train", "test"], "reason": "kept", "examples": [3000, 100]}
    return {"refills": refills, "prompts": prompts, "instructions": fates}
