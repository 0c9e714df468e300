"""The scores in a result file of lm-evaluation-harness, lighteval or `shadows evaluate`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.result_files import at, item_counts, metric_name, number, read_json
from diagnostics.weights.steps import step_in
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.records import read_records
from shadows_core.tables import unguarded

#: What a harness task asks and how it reads the answer. Functions are left out: their text in a
#: result file may hold an address in memory.
_PROMPT_KEYS = (
    *("dataset_path", "dataset_name", "test_split", "validation_split", "description"),
    *("doc_to_text", "doc_to_target", "doc_to_choice", "target_delimiter", "generation_kwargs"),
)


@dataclass(frozen=True)
class Score:
    task: str
    metric: str
    #: None if it was not a finite number.
    value: float | None
    stderr: float | None = None
    items: int | None = None
    higher_is_better: bool | None = None
    #: The harness's names for the metric and its filter, as its samples have them.
    logged_as: tuple[str, str] | None = None


@dataclass(frozen=True)
class Results:
    """The scores of one model in one file."""

    model: str
    step: int | None
    scores: list[Score]
    #: By task, how it was scored, as far as the file says.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)


def read_results(path: Path) -> list[Results]:
    """Nothing for a JSON file of another kind, such as a config.json that a glob also matched."""
    if ".json" not in map(str.lower, path.suffixes):
        return list(_of_evaluate(path))
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("results"), dict):
        return []
    return [_of_lighteval(content) if "config_general" in content else _of_harness(content)]


def _of_harness(content: Mapping[str, Any]) -> Results:
    config, scores, settings = at(content, "config"), [], {}
    for task in content["results"]:
        scored, whole = item_counts(content, task)
        own = list(_scores(task, at(content["results"], task), scored, content))
        described = at(at(content, "configs"), task)
        shots = at(content, "n-shot").get(task, described.get("num_fewshot"))
        limit = config.get("limit") or "none"
        asked = {k: v for k in _PROMPT_KEYS if " at 0x" not in str(v := described.get(k))}
        scores += own
        settings[task] = _known(
            shots=config.get("num_fewshot") if shots is None else shots,
            version=at(content, "versions").get(task),
            limit=limit if scored is None else "none" if scored == whole else scored,
            items=scored,
            chat_template=bool(content["chat_template"]) if "chat_template" in content else None,
            prompt=fingerprint(asked)[:8] if described else None,
            precision=config.get("model_dtype"),
            harness=content.get("lm_eval_version"),
        )
    given = config.get("model_args") or ""
    if not isinstance(given, dict):
        given = dict(pair.partition("=")[::2] for pair in str(given).split(","))
    name = given.get("pretrained") or content.get("model_name") or ""
    revision = given.get("revision") or config.get("model_revision") or "main"
    # An adapter's step is that of the adapter, whatever its base is called.
    model = str(given.get("peft") or f"{name}@{revision}")
    return Results(model, step_in(model), scores, settings)


def _of_lighteval(content: Mapping[str, Any]) -> Results:
    general, scores, settings = at(content, "config_general"), list[Score](), {}
    # A key is `suite|task|shots`, or in later versions `task|shots`; "all" is the file's mean.
    keys = {key: key.split("|") for key in content["results"] if "|" in key}
    ends = {
        k: next((i for i, p in enumerate(ps) if i and p.isdecimal()), 2) for k, ps in keys.items()
    }
    uses = Counter(pieces[ends[key] - 1] for key, pieces in keys.items())
    for key, pieces in keys.items():
        task, shots = pieces[ends[key] - 1], next(iter(pieces[ends[key] :]), None)
        tasks = at(content, "config_tasks")
        described = at(tasks, key) or at(tasks, "|".join(pieces[: ends[key]]))
        task = task if uses[task] == 1 else key.replace("|", "_")
        counted = number(described.get("effective_num_docs"))
        items = int(counted) if counted and counted > 0 else None
        metrics = described.get("metric") or described.get("metrics")
        better = {
            str(each.get("metric_name")): each.get("higher_is_better")
            for each in (metrics if isinstance(metrics, list) else ())
            if isinstance(each, dict)
        }
        entries = at(content["results"], key)
        scores += _scores(task, entries, items, {"higher_is_better": {task: better}})
        settings[task] = _known(
            shots=shots,
            version=at(content, "versions").get(key),
            limit=general.get("max_samples") or "none",
            items=items,
            prompt=at(at(at(content, "summary_tasks"), key), "hashes").get("hash_full_prompts"),
            precision=general.get("model_dtype"),
        )
    revision = at(general, "model_config").get("revision") or "main"
    model = f"{general.get('model_name') or ''}@{revision}"
    return Results(model, step_in(model), scores, settings)


def _scores(
    task: str, entries: Mapping[str, Any], items: int | None, content: Mapping[str, Any]
) -> Iterator[Score]:
    """An entry is "metric,filter"; in the harness before 0.4, and in lighteval, "metric"."""
    has_filters = any("," in key for key in entries)
    keys = {
        key: (key.partition(",")[0], key.partition(",")[2] or "none")
        for key, value in entries.items()
        if ("," in key or not has_filters)
        and "_stderr" not in key
        and (isinstance(value, int | float) or number(value) is not None)
    }
    for key, (metric, extraction) in keys.items():
        better = at(at(content, "higher_is_better"), task).get(metric)
        yield Score(
            task,
            metric_name((metric, extraction), keys.values()),
            number(entries[key]),
            number(entries.get(f"{metric}_stderr{key.removeprefix(metric)}")),
            items,
            better if isinstance(better, bool) else None,
            (metric, extraction),
        )


def _of_evaluate(path: Path) -> Iterator[Results]:
    columns = ("model", "benchmark", "metric", "value")
    by_model: dict[str, list[Score]] = defaultdict(list)
    for record in read_records(path, columns):
        row = {key: unguarded(v) if isinstance(v, str) else v for key, v in record.fields.items()}
        if not row.keys() >= set(columns) or "kind" in row:
            return
        value, stderr, items = (number(row.get(key)) for key in ("value", "stderr", "items"))
        if value is None and str(row["value"]).lower().lstrip("-") not in ("", "nan", "inf"):
            raise InputError(
                f'{path} line {record.line}: the value "{row["value"]}" is no number. Give the '
                "file as `shadows evaluate` wrote it."
            )
        score = Score(row["benchmark"], row["metric"], value, stderr, int(items or 0) or None)
        by_model[str(row["model"])].append(score)
    for model, scores in by_model.items():
        # Only the first score of a benchmark is sure to be over all its items.
        settings = {score.task: _known(items=score.items) for score in reversed(scores)}
        yield Results(model, step_in(model), scores, settings)


def _known(**settings: Any) -> dict[str, str]:
    """As text, in which version 1 is version 1.0."""
    return {
        name.replace("_", " "): str(value) if (n := number(value)) is None else f"{n:.15g}"
        for name, value in settings.items()
        if value not in (None, "N/A")
    }
