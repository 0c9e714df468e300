"""The files that a study's runs leave behind, with made-up numbers, at any size.

The tests and the scaling benchmark of the comparison and the report run on these. The planted
effects are: `lr_control` lowers α and raises the change variance; `repetition` is worse on
held-out text until its window closes; `frequency` stays worse; an aligned condition gains ten
times its share in the trained wording, and four times in others.
"""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from diagnostics.comparison.checks import Expected
from diagnostics.comparison.config import ComparisonConfig
from diagnostics.comparison.design import Declaration, Dose
from pipeline.adapters.view_fingerprint import view_fingerprint
from pipeline.layout import Layout, Run
from pipeline.stages import compare, report
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import PROOF, RUN

STEPS = 72
CHECKPOINTS = (0, 2, 20, 40, 60, 72)
ROLES = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


def design(conditions: int = 6) -> tuple[Declaration, ...]:
    """The paper's four conditions, and then aligned ones at growing shares."""
    papers = (
        Declaration("coverage", None, ("balance",), (0, STEPS)),
        Declaration("lr_control", "coverage", declared=("learning_rate",)),
        Declaration("repetition", "coverage", ("repeat",), (0, STEPS // 2)),
        Declaration("frequency", "coverage", ("replace_rare_words",), (0, STEPS // 2)),
    )
    aligned = (
        Declaration(
            f"aligned_{n}pct", "coverage", ("align",), (0, STEPS), doses=(Dose("facts", n / 100),)
        )
        for n in range(5, 5 * (conditions - 3), 5)
    )
    return (*papers, *aligned)[:conditions]


class SyntheticStudy:
    def __init__(self, root: Path, design: Sequence[Declaration], seeds: int = 3, layers: int = 2):
        self.layout, self.design, self.layers = Layout(root), tuple(design), layers
        self.runs = [Run(declaration.name, seed) for declaration in design for seed in range(seeds)]
        self.labels = {declaration.name: declaration.name for declaration in design}
        for index, run in enumerate(self.runs):
            self._write(run, np.random.default_rng(index))

    def compare(self) -> None:
        expected = tuple(
            Expected(r.condition, r.seed, f"spec-{r}", "code", "data") for r in self.runs
        )
        spec = compare.Spec(self.design, expected, ComparisonConfig().primary, (), 0.8)
        compare.execute(spec, SimpleNamespace(layout=self.layout))

    def report(self, formats: tuple[str, ...] = ("svg",)) -> None:
        spec = report.Spec(self.design, self.labels, {"training": {"steps": STEPS}}, formats)
        report.execute(spec, SimpleNamespace(layout=self.layout))

    def _declaration(self, name: str) -> Declaration:
        return next(declaration for declaration in self.design if declaration.name == name)

    def _batches(self, declaration: Declaration, seed: int) -> list[str]:
        steps = declaration.window_steps[1] if not declaration.control else 0
        theirs = (
            self._batches(self._declaration(declaration.control), seed)
            if declaration.control
            else [""] * steps
        )
        window = range(*declaration.window_steps) if declaration.operations else ()
        return [
            f"{declaration.name}-{seed}-{i}" if i in window else h for i, h in enumerate(theirs)
        ]

    def _write(self, run: Run, random: np.random.Generator) -> None:
        declaration, layout = self._declaration(run.condition), self.layout
        batches, rate = (
            self._batches(declaration, run.seed),
            0.003 if declaration.declared else 0.001,
        )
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
        spectra, changes = self._weights(declaration, checkpoints, random)
        for path, table in {
            layout.run(run) / "batches.csv": {"step": steps - 1, "hash": batches},
            layout.run(run) / "log.csv": log,
            layout.proof(run) / "corpora.csv": corpus | {"unigram_entropy": 6.5},
            layout.proof(run) / "exposures.csv": exposures,
            layout.spectra(run) / "spectra.csv": spectra,
            layout.spectra(run) / "changes.csv": changes,
            layout.scores(run) / "scores.csv": _scores(declaration, run.seed, checkpoints, random),
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            rows = pd.DataFrame(table).assign(condition=run.condition, seed=run.seed)
            rows.to_csv(path, index=False)

    def _weights(
        self, declaration: Declaration, checkpoints: list[int], random: np.random.Generator
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        index = [checkpoints, range(self.layers), ROLES]
        rows = pd.MultiIndex.from_product(index, names=["step", "layer", "role"]).to_frame(False)
        blocks = np.where(rows["role"].isin(ROLES[:4]), "attention", "mlp")
        rows = rows.assign(part="decoder", block=blocks, reason="")
        done, fast = rows["step"] / checkpoints[-1], bool(declaration.declared)

        def noisy(mean: "pd.Series[float]", share: float) -> "pd.Series[float]":
            return mean * random.lognormal(0, share, len(rows))

        alpha = noisy(6.5 - (4.9 if fast else 3) * done**0.3, 0.1)
        spectra = rows.assign(
            **{"alpha": alpha, "alpha_low": alpha * 0.9, "alpha_high": alpha * 1.2},
            **{"hill_alpha": noisy(2.6 - (0.7 if fast else 0.4) * done, 0.004)},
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
    share = sum(dose.share for dose in declaration.doses)
    rows = []
    for step in steps:
        done = step / steps[-1]
        cost = {"repetition": 0.08 * (done < 0.6), "frequency": 0.05}.get(
            declaration.name, share / 2
        )
        for index, name in enumerate(("in_domain", "out_of_domain", "rare_tokens")):
            bits = 3 + index - done**0.3 + seed / 50 + cost * (step > 0) + random.normal(0, 0.001)
            rows.append((step, f"heldout_{name}", "heldout", "bits_per_byte", bits, np.nan))
        trained, reworded, unseen = done * share * np.array([10, 4, 0]) - 3
        trained, reworded, unseen = random.normal([trained, reworded, unseen], 0.01)
        facts = {"logprob": trained, "logprob_reworded": reworded, "logprob_unseen": unseen}
        facts |= {"wording_gap": trained - reworded}
        rows += [(step, "facts", "knowledge", *item, np.nan) for item in facts.items()]
        rows.append((step, "facts", "knowledge", "acc", 0.25 + share * done, 0.25))
    columns = ["step", "benchmark", "category", "metric", "value", "chance"]
    return pd.DataFrame(rows, columns=columns).assign(stderr=0.02, items=100)
