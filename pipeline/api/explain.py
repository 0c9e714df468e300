"""Explaining one effect of a study, from its checkpoints and its corpora as they are stored."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_interventions import arrays
from data_interventions.corpus.exposure import History, Reading, Vocabulary
from data_interventions.corpus.view import open_corpus
from data_interventions.sources.files import Files
from diagnostics.benchmarks.evaluation import Scorer
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.preparation import scored_texts
from diagnostics.explain.attribution import Losses, attribute, focus_of
from diagnostics.explain.items import by_item, moved_items
from diagnostics.explain.result import Effect, Explanation, slice_name
from diagnostics.explain.slices import document_names, slices_of
from diagnostics.explain.text import Text, TokenScorer
from diagnostics.runs.audit import Audit, require_passed
from diagnostics.runs.csv_files import read_csv
from diagnostics.runs.metrics import HELD_OUT
from diagnostics.statistics.student import LEVEL
from diagnostics.weights.checkpoint import open_checkpoint
from pipeline.api.explain_data import Evidence
from pipeline.api.explain_records import Records
from pipeline.config.ledger import Confirmation
from pipeline.config.params import load_study
from pipeline.config.runs.conditions import check_known, placebo_name
from pipeline.config.study import Study
from pipeline.layout import Layout, Run
from pipeline.stages.report import EXPLAINED
from pipeline.stages.run_files import view_fingerprint
from pipeline.stages.shards import execution_context
from pipeline.stages.train.starts import TrunkRun
from shadows_core.errors import InputError
from shadows_core.formats import RUN
from shadows_core.progress import progress

_BENCHMARK = HELD_OUT.partition("/")[0]
#: Of the level, the part for the items of benchmarks. The rest is for slices of held-out text.
ITEMS_SHARE = 0.1
#: How far a score may lie from the study's, in bits per byte: another device rounds otherwise.
_ROUNDING = {"float32": 1e-4, "bfloat16": 3e-3}
_OF_DOCUMENTS = ["id", "domain", "difference", "low", "high", "share", "contribution"]
_OF_DOCUMENTS += ["p_adjusted", "stands_out"]
_RUN_IT = "Run the study with `shadows submit --local`"


def explain(
    layout: Layout,
    condition: str,
    out: Path | None,
    control: str | None,
    step: int | None,
    tokens: int,
    confirm: bool,
    say: Callable[[str], None],
) -> Explanation:
    if tokens < 1:
        raise InputError(f"--tokens is {tokens}, but should be 1 or more.")
    pair = _Pair.of(load_study(layout), condition, control, step)
    if confirm:
        _check_confirmable(pair)
    with arrays.scratch_in(execution_context(layout).cache):
        result = _explanation(pair, tokens)
    if out:
        from diagnostics.report.explain_page import explain_page
        from pipeline.api.tables import publish

        publish(result.tables(), explain_page(result), (), out, "svg", 0)
    say(result.sentence)
    for note in result.notes:
        say(note)
    if out:
        say(f"Report: {out / 'report.html'}")
    effect = pair.effect
    if effect.step == pair.study.conditions[condition].last_step:
        path = layout.explained / effect.condition / f"{effect.control}.json"
        EXPLAINED.write(path, {"effect": effect, "where": result.where})
        if effect.control == pair.study.conditions[condition].compare_to and not confirm:
            say("`shadows submit --local` adds this answer to the study's own report.")
    if confirm:
        say(_confirm(pair, result))
    return result


@dataclass(frozen=True, eq=False)
class _Pair:
    """The runs behind one row of the study's contrasts."""

    study: Study
    effect: Effect
    #: The study's score of each run, with a row a side and a column a seed.
    scores: pd.DataFrame
    #: The two conditions' contrasts at that step.
    contrasts: pd.DataFrame

    @classmethod
    def of(cls, study: Study, name: str, control: str | None, step: int | None) -> "_Pair":
        control, layout = _control_of(study, name, control), study.layout
        if not (audit := layout.results / "audit.json").exists():
            raise InputError(
                f"The study has no results to explain yet. {_RUN_IT}, or see with `shadows status` "
                "how far it is."
            )
        require_passed(Audit.read(audit), layout.results)
        rows = read_csv(layout.tables / "contrasts.csv")
        rows = rows[(rows["condition"] == name) & (rows["control"] == control)]
        own = rows[rows["metric"] == HELD_OUT]
        steps = sorted(set(own["step"]) & set(study.conditions[name].checkpoint_steps))
        if not steps:
            raise InputError(
                f"The results have no {HELD_OUT} of {name} against {control}. {_RUN_IT}, with the "
                f"benchmark {_BENCHMARK}."
            )
        if (step := steps[-1] if step is None else step) not in steps:
            raise InputError(f"--step is {step}. Give one of {', '.join(map(str, steps))}.")
        row = own[own["step"] == step].iloc[0]
        values = read_csv(layout.tables / "measurements.csv")
        values = values[(values["metric"] == HELD_OUT) & (values["step"] == step)]
        scores = (
            values.pivot_table("value", "condition", "seed").loc[[name, control]].dropna(axis=1)
        )
        if len(scores.columns) < 2:
            raise InputError(
                f"{name} and {control} have one finished seed in common, and with one no slice can "
                "be told from noise. Add seeds, as with shadows configure 'seeds=[0,1,2]', and run "
                "the study."
            )
        effect = Effect(*row[[one.name for one in fields(Effect)]].to_dict().values())
        return cls(study, effect, scores, rows[rows["step"] == step])

    @property
    def sides(self) -> list[list[Run]]:
        return [
            [Run(name, int(seed)) for seed in self.scores.columns] for name in self.scores.index
        ]

    @property
    def window(self) -> tuple[float, float]:
        """The part of training in which their data may differ."""
        table, names = self.study.table, (self.effect.condition, self.effect.control)
        contrast = next(one for one in table.contrasts if (one.condition, one.control) == names)
        windows = [table.conditions[name].window for name in contrast.interventions] or [(0.0, 1.0)]
        return min(start for start, _ in windows), max(end for _, end in windows)

    @cached_property
    def checkpoints(self) -> list[Path]:
        folders = [self.study.layout.run(run) for side in self.sides for run in side]
        paths = [folder / f"step{self.effect.step}" for folder in folders]
        if gone := [path for path in paths if not any(path.glob("*.safetensors"))]:
            raise InputError(
                f"{gone[0]} has no weights, and each token's loss is worked out from them. Fetch "
                "them with `dvc pull` or `dvc checkout`, or give a --step that is still there."
            )
        if len({RUN.read(folder / "run.json")["hashes"]["tokenizer"] for folder in folders}) > 1:
            raise InputError(
                f"The runs of {' and '.join(self.scores.index)} have different tokenizers, so "
                f"their tokens cannot be compared. {_RUN_IT}, which gives them one."
            )
        return paths

    def history(self, run: Run) -> History:
        corpora = []
        for one in TrunkRun(self.study.layout, run, self.effect.step).lineage():
            record, view = one.record(), one.layout.view(one.run)
            corpus = open_corpus(view, one.layout.pool)
            files = Files(one.layout.root, self.study.layout.cache / "views" / one.run.path)
            if record.get("view_fingerprint") not in (None, view_fingerprint(view, files)):
                raise InputError(f"{view} is not the corpus that {one.run} has read. {_RUN_IT}.")
            corpora.append((corpus, one.step - record.get("first_step", 0)))
        return corpora

    def losses(self) -> tuple[Text, Losses]:
        """They are refused unless they add up to the scores in the study's tables."""
        frozen, scorer = Frozen.read(self.study.layout.tasks / _BENCHMARK), Scorer({})
        config, bits = frozen.config, []
        # Models that were trained on rows of different lengths are scored with different contexts.
        encoders = [scorer.encoder(open_checkpoint(p), config.context) for p in self.checkpoints]
        tokens = {encoder: TokenScorer(frozen, encoder) for encoder in set(encoders)}
        text, scores = tokens[encoders[0]].text, self.scores.to_numpy().ravel()
        with progress("Checkpoints", len(self.checkpoints)) as advance:
            for path, encoder, score in zip(self.checkpoints, encoders, scores, strict=True):
                with scorer.model.holding(open_checkpoint(path), config.precision) as model:
                    bits.append(tokens[encoder].bits(model))
                if (
                    not abs((now := bits[-1].sum() / text.sizes.sum()) - score)
                    <= _ROUNDING[config.precision]
                ):
                    raise InputError(
                        f"{path} scores {now:.5f} bits per byte, and the results have "
                        f"{score:.5f}, so they are out of date. {_RUN_IT}."
                    )
                advance(1)
        condition, control = np.split(np.array(bits), 2)
        return text, Losses(condition, control, text.sizes)

    def items(self) -> pd.DataFrame:
        study, metrics = self.study, dict[str, list[str]]()
        step = f"step{self.effect.step}"
        folders = [[study.layout.scores(r) / "items" / step for r in side] for side in self.sides]
        for benchmark, _, metric in (name.partition("/") for name in self.contrasts["metric"]):
            if benchmark in study.benchmarks and not study.benchmarks[benchmark].heldout:
                metrics.setdefault(benchmark, []).append(metric)
        return by_item(folders, metrics, study.comparison.stopping, ITEMS_SHARE)


def _control_of(study: Study, name: str, control: str | None) -> str:
    for one, key in ((name, "CONDITION"), (control, "--control")):
        if one in study.table.imported:
            raise InputError(
                f"{one} was trained elsewhere, so what it has read is unknown. Name a condition "
                "that this study trains."
            )
        check_known(one, [each.name for each in study.table.reported], key)
    if study.conditions[name].reads == "examples":
        raise InputError(
            f"{name} is a fine-tuning run, whose data are examples and not documents. Name a "
            "condition of pretraining; the report's case study has this one's scores by kind."
        )
    pairs = [(one.condition, one.control) for one in study.table.contrasts]
    controls = [other for one, other in pairs if one == name]
    if control is None and not controls:
        others = ", ".join(one for one, other in pairs if other == name)
        raise InputError(
            f"{name} is a baseline, so it has no effect to explain. Name a condition that has a "
            f"control{f': {others}' if others else ''}."
        )
    if control is not None and control not in controls:
        raise InputError(
            f"The study does not compare {name} with {control}, so the audit has not held them to "
            f"each other. Run shadows configure 'comparison.pairs=[[{name},{control}]]', and then "
            "the study."
        )
    return control or controls[0]


def _explanation(pair: _Pair, tokens: int) -> Explanation:
    study, layout = pair.study, pair.study.layout
    histories = [[pair.history(run) for run in side] for side in pair.sides]
    items = pair.items()
    text, losses = pair.losses()
    records = Records.of(text, layout, study.pool.heldout_by == "source")
    origins, notes = records.origins, list(records.notes)
    vocabulary = Vocabulary(records.pool.tokenizer)
    evidence = Evidence(text, Reading(histories), vocabulary, tokens, records)
    token_counts = np.load(layout.pool / "token_counts.npy")
    kinds = slices_of(text, origins, evidence.opens_word, token_counts)
    slices = attribute(losses, kinds, study.comparison.stopping, 1 - ITEMS_SHARE)
    counts, counted = evidence.counts(kinds)
    slices = slices.merge(counts, "left", ["kind", "slice"])

    ids = [(o.id, o.domain) for o in origins]
    named = pd.DataFrame(ids, columns=["id", "domain"]).assign(slice=document_names(origins))
    documents = slices[slices["kind"] == "document"].merge(named.drop_duplicates("slice"))
    documents = documents[_OF_DOCUMENTS]

    changes, (start, end) = losses.changes.mean(0), pair.window
    room = round((end - start) * study.conditions[pair.effect.condition].training.tokens)
    moved = moved_items(items, pair.contrasts)
    questions = evidence.questions(slices, kinds, changes, _with_texts(moved, layout))
    if len(moved):
        whose = ", ".join(dict.fromkeys(moved["benchmark"]))
        notes.append(f"Items of {whose} moved further than held-out text, and have leads too.")
    leads, searched = evidence.leads(questions, room)
    if min(counted, searched) < 1:
        notes.append(
            f"Counts are scaled up from {counted:.1%} of each run's tokens, and leads are from "
            f"{searched:.1%} of the text that differs. --tokens reads more."
        )
    return Explanation(pair.effect, slices, documents, items, leads, text, changes, kinds, notes)


def _with_texts(chosen: pd.DataFrame, layout: Layout) -> list[tuple[str, str, bool, str]]:
    texts = {name: scored_texts(layout.tasks / name) for name in set(chosen["benchmark"])}
    rows = chosen[["benchmark", "item", "metric", "difference"]].to_numpy()
    return [
        (name, item, (change > 0) == metric.endswith("bits_per_byte"), texts[name].get(item, ""))
        for name, item, metric, change in rows
    ]


def _check_confirmable(pair: _Pair) -> None:
    for name in pair.scores.index:
        if pair.study.conditions[name].origin != name:
            raise InputError(
                f"{name} is a cell of a grid, and a condition cannot be built on one. Give "
                f"--confirm with {pair.study.conditions[pair.effect.condition].origin}."
            )


def _confirm(pair: _Pair, result: Explanation) -> str:
    """Take the suspects from the side that read them more, where the two sides differ."""
    from pipeline.api.rounds import add_conditions

    study, effect = pair.study, pair.effect
    suspects = result.leads[result.leads["suspected"].astype(bool)].drop_duplicates("hash")
    if suspects.empty:
        raise InputError(
            f"There is nothing to confirm: no text that {effect.condition} and {effect.control} "
            "read differently is near what moved. Leave out --confirm."
        )
    is_ours = bool(suspects["exposures"].sum() > suspects["control_exposures"].sum())
    base, name = effect.condition if is_ours else effect.control, f"{effect.condition[:48]}_leads"
    condition = {
        "label": f"{study.conditions[base].label} without the leads of {effect.condition}",
        "window": list(pair.window),
        "compare_to": base,
        "placebo": True,
    }
    removal: dict[str, Any] = {"op": "remove", "hashes": sorted(suspects["hash"])}
    entry = Confirmation(result.sentence, {name: (removal,)}, (), "leads")
    after = add_conditions(study.layout, entry, {name: condition}, "explain")
    runs = sum(run.condition.startswith(name) for run in after.runs)
    moved = "the passages that leads.csv names"
    if result.is_concentrated:
        moved = slice_name(*focus_of(result.slices)[["kind", "slice"]].iloc[0])
    elif (suspects["kind"] == "item").any():
        moved = "the benchmark of those items"
    way = "back" if is_ours else f"as under {effect.condition}"
    has_moved = result.slices["stands_out"].any() or (suspects["kind"] == "item").any()
    doubt = "No effect was found, so the runs that --confirm adds may only test noise. "
    return doubt * (not (effect.p_adjusted < LEVEL or has_moved)) + (
        f"Added {name}, which is {base} without {len(suspects):,} suspected documents, and "
        f"{placebo_name(name)}: {runs} runs. {_RUN_IT}, and then `shadows explain {name} --control "
        f"{placebo_name(name)} --out DIR`. The leads hold if the tables show {moved} moving {way}, "
        "with `low` to `high` clear of 0. Named beforehand, it needs no correction for a search."
    )
