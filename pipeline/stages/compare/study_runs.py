"""The reader of a study's own runs: from their folders to records and tables."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.item_scores import SCORES
from diagnostics.benchmarks.result_files import DIRECTIONS
from diagnostics.benchmarks.stored_scores import stated_directions
from diagnostics.effects.analysis import Experiment, stacked
from diagnostics.effects.config import MetricRule
from diagnostics.runs.csv_files import read_csv
from diagnostics.runs.metrics import default_metric, score_name
from diagnostics.runs.readers.record import shapes_of, with_weights
from diagnostics.runs.readers.settings import stated_settings
from diagnostics.runs.record import Expected, RunRecord, Scoring, read_run
from pipeline.layout import Layout, Run
from pipeline.stages.instructions.summary import benchmark_folder
from pipeline.stages.run_files import checkpoint_files, read_measured, view_fingerprint
from pipeline.stages.specs import SPEC
from shadows_core.checkpoints import checkpoints_in
from shadows_core.fingerprint import fingerprint
from shadows_core.schema import plain


@dataclass(frozen=True)
class StudyReader:
    layout: Layout
    #: What messages call the study.
    name: str
    _frozen: dict[str, dict[str, str]] = field(default_factory=dict)

    def read(
        self, runs: Sequence[Expected], fine_tuning: Collection[str], by_content: Collection[str]
    ) -> Experiment:
        """All but the design. The conditions `by_content` are set against another trainer's."""
        records, parts, folders = [], list[tuple[str, pd.DataFrame]](), {}
        for wanted in runs:
            run = Run(wanted.condition, wanted.seed)
            own = [(name, read_csv(path)) for name, path in self._tables_of(run)]
            record = self._record(run, wanted, dict(own))
            if run.condition in fine_tuning:  # its proof counts only the overlap that was kept
                searched = dict.fromkeys(record.tested_on, 0)
                record = replace(record, test_overlap={**searched, **record.test_overlap})
            if run.condition in by_content:
                checkpoints = checkpoints_in(self.layout.run(run))
                settings = {**record.settings, **stated_settings(None, checkpoints)}
                record = with_weights(replace(record, settings=settings), checkpoints)
            records.append(record)
            parts += own
            folders[record.key] = (self.layout.run(run), self.layout.scores(run))
        stated = {
            score_name(*key): way
            for _, scores in folders.values()
            for key, way in stated_directions(scores).items()
        }
        directions = tuple(
            MetricRule(name, way)
            for name, way in stated.items()
            if way != default_metric(name, 0, 0).direction
        )
        return Experiment(
            (), stacked(parts), runs=tuple(records), directions=directions, folders=folders
        )

    def with_scores(self, record: RunRecord, scores: pd.DataFrame) -> RunRecord:
        """With how the study scored it."""
        # Only the first score of a benchmark is sure to be over all its items.
        firsts = scores.drop_duplicates("benchmark")
        scoring = [
            Scoring(self.name, task, self._described(task) | _count(items))
            for task, items in zip(firsts["benchmark"], firsts["items"], strict=True)
        ]
        tested = [
            one.task for one in scoring if (self.layout.tasks / one.task / "test.jsonl").exists()
        ]
        return replace(
            record, scoring=[*record.scoring, *scoring], tested_on=(*record.tested_on, *tested)
        )

    def _tables_of(self, run: Run) -> Iterator[tuple[str, Path]]:
        layout = self.layout
        yield "training", layout.run(run) / "log.csv"
        yield from ((SCORES, path) for path in layout.run(run).glob(f"{SCORES}.csv"))
        for folder in (layout.proof(run), layout.spectra(run), layout.scores(run)):
            paths = (path for path in sorted(folder.glob("*.csv")) if path.name != DIRECTIONS)
            yield from ((path.stem, path) for path in paths)

    def _record(self, run: Run, wanted: Expected, tables: Mapping[str, pd.DataFrame]) -> RunRecord:
        layout = self.layout
        record = read_run(layout.run(run), layout.proof(run), view_fingerprint(layout.view(run)))
        assert record.provenance is not None
        files = checkpoint_files(layout, run)
        measured = {
            name: (set(tables[name]["step"] if name in tables else ()), read_measured(folder))
            for name, folder in (("spectra", layout.spectra(run)), ("scores", layout.scores(run)))
        }
        start = record.provenance.start
        provenance = replace(
            record.provenance,
            expected=wanted,
            present_files=files,
            measured=measured,
            recipe=self._recipe(run, start and (start.condition, start.step, start.study)),
        )
        record = replace(
            record,
            condition=run.condition,
            seed=run.seed,
            hashes={**record.hashes, **shapes_of(tables.get("spectra"))},
            weights=_weights(files),
            provenance=provenance,
        )
        return self.with_scores(record, tables["scores"]) if "scores" in tables else record

    def _described(self, task: str) -> dict[str, str]:
        """All that determines a score, but for the weights and where the items were read from."""
        if task not in self._frozen:
            self._frozen[task] = {}
            folders = (self.layout.tasks / task, benchmark_folder(self.layout.instructions, task))
            for folder in [one for one in folders if Frozen.file(one).exists()][:1]:
                frozen = Frozen.read(folder)
                settings = plain(frozen.config) | dict.fromkeys(("path", "train", "precision"))
                questions = [frozen.items, frozen.style, frozen.only_tokens, frozen.outside]
                self._frozen[task] = {
                    "questions": fingerprint(questions)[:8],
                    "settings": fingerprint(settings)[:8],
                    "precision": frozen.config.precision,
                } | self._scoring_code()
        return self._frozen[task]

    def _scoring_code(self) -> dict[str, str]:
        path = min((self.layout.specs / "evaluate").glob("*.json"), default=None)
        return {"harness": SPEC.read(path)["code"][:8]} if path else {}

    def _recipe(self, run: Run, start: object) -> str | None:
        """Up to release 0.2.0, a fine-tuning run's corpus had its spec under `examples`."""
        paths = [self.layout.spec(stage, run) for stage in ("corpus", "examples")]
        view = self.layout.view(run) / "view.json"
        if not (view.exists() and (path := next(filter(Path.exists, paths), None))):
            return None
        settings, sources = SPEC.read(path)["settings"], json.loads(view.read_bytes())
        return fingerprint(
            [
                [settings.get(key) for key in ("lineage", "operations", "removal", "fill")],
                [settings.get("target", {}).get(key) for key in ("tokens", "sizes")],
                [pool["identity"] for pool in sources.get("pools", ())][:1],
                sources.get("examples"),
                start,
            ]
        )


def _count(items: float) -> dict[str, str]:
    return {} if pd.isna(items) else {"items": str(int(items))}


def _weights(files: Mapping[str, str]) -> dict[int, str]:
    """By step, from the fingerprints of files such as `step20/model.safetensors`."""
    by_step: dict[int, list[str]] = {}
    for name, value in sorted(files.items()):
        if name.endswith(".safetensors"):
            by_step.setdefault(int(name.partition("/")[0].removeprefix("step")), []).append(value)
    return {step: fingerprint(values) for step, values in by_step.items()}
