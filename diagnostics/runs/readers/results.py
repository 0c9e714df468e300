"""The scores and samples of lm-evaluation-harness, lighteval or `shadows evaluate`."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from diagnostics.benchmarks.result_files import at, item_counts, metric_name, number, read_json
from diagnostics.runs.readers.files import TIMESTAMP
from diagnostics.weights.steps import step_in
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.records import read_records
from shadows_core.tables import unguarded

#: The keys of a task's configuration, in the harness or in lighteval, by what they decide.
_TASK_KEYS = {
    "data": (
        *("dataset_path", "dataset_name", "dataset_kwargs", "test_split", "validation_split"),
        *("process_docs", "hf_repo", "hf_subset", "hf_revision", "evaluation_splits"),
    ),
    "prompt": (
        *("description", "doc_to_text", "doc_to_target", "doc_to_choice", "target_delimiter"),
        *("gen_prefix", "output_type", "prompt_function"),
    ),
    "generation": (
        *("generation_kwargs", "repeats", "filter_list"),
        *("generation_size", "stop_sequence", "num_samples"),
    ),
    "few_shot_examples": (
        *("fewshot_split", "fewshot_delimiter", "fewshot_config"),
        *("few_shots_split", "few_shots_select"),
    ),
}
_OF_ANY_METRIC = ("metric", "aggregation", "higher_is_better")
_QUANTISED = ("load_in_4bit", "load_in_8bit", "quantization", "autogptq", "gptqmodel", "gguf_file")
#: What lighteval writes where it hashed nothing: xxHash of the empty text.
_NO_HASH = "ef46db3751d8e999"
#: A function's text in a result file may hold its address in memory.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass(frozen=True)
class TaskScore:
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
class ModelScores:
    """The scores of one model in one file."""

    model: str
    step: int | None
    scores: list[TaskScore]
    #: By task, how it was scored, as far as the file says.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)


def read_results(path: Path) -> list[ModelScores]:
    """Nothing for a JSON file of another kind, such as a config.json that a glob also matched."""
    if ".json" not in map(str.lower, path.suffixes):
        return list(_of_evaluate(path))
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("results"), dict):
        return []
    return [_of_lighteval(content) if "config_general" in content else _of_harness(content)]


def _of_harness(content: Mapping[str, Any]) -> ModelScores:
    config, scores, settings = at(content, "config"), [], {}
    given = config.get("model_args") or ""
    if not isinstance(given, dict):
        given = dict(pair.partition("=")[::2] for pair in str(given).split(","))
    quantised = [key for key in _QUANTISED if str(given.get(key)).lower() not in ("none", "false")]
    for task in content["results"]:
        scored, whole = item_counts(content, task)
        own = list(_scores(task, at(content["results"], task), scored, content))
        described = at(at(content, "configs"), task)
        shots = at(content, "n-shot").get(task, described.get("num_fewshot"))
        shots = config.get("num_fewshot") if shots is None else shots
        limit = (
            _stated(config, "limit") if scored is None else "none" if scored == whole else scored
        )
        scores += own
        settings[task] = _known(
            tool="lm-evaluation-harness",
            shots=shots,
            version=at(content, "versions").get(task),
            limit=limit,
            items=scored,
            **_of_task(described, shots),
            few_shot_seed=config.get("fewshot_seed") if shots else None,
            few_shots_as_turns=content.get("fewshot_as_multiturn") if shots else None,
            # Of each item, its prompt and its answer. It is there if samples were logged.
            item_hash=str(at(content, "task_hashes").get(task) or "")[:16] or None,
            chat_template=_stated(content, "chat_template"),
            system_prompt=_stated(content, "system_instruction"),
            context_length=content.get("max_length"),
            grading=_grading(described),
            added_bos=str(given.get("add_bos_token")).lower() == "true" if any(given) else None,
            precision=" ".join(filter(None, [config.get("model_dtype"), *quantised])) or None,
            harness=content.get("lm_eval_version"),
        )
    name = given.get("pretrained") or content.get("model_name") or ""
    revision = given.get("revision") or config.get("model_revision") or "main"
    # An adapter's step is that of the adapter, whatever its base is called.
    model = str(given.get("peft") or f"{name}@{revision}")
    return ModelScores(model, step_in(model), scores, settings)


def _grading(described: Mapping[str, Any]) -> str | None:
    """How answers become scores. A further metric with no options changes no other."""
    if not isinstance(metrics := described.get("metric_list"), list):
        return None
    options = [
        {key: value for key, value in each.items() if key not in _OF_ANY_METRIC}
        for each in metrics
        if isinstance(each, dict)
    ]
    return _shortened(list(filter(None, [described.get("process_results"), *options])))


def _of_lighteval(content: Mapping[str, Any]) -> ModelScores:
    general, scores, settings = at(content, "config_general"), list[TaskScore](), {}
    loaded = at(general, "model_config")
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
        hashes = at(at(at(content, "summary_tasks"), key), "hashes")
        hashes = {name: value for name, value in hashes.items() if value != _NO_HASH}
        settings[task] = _known(
            tool="lighteval",
            shots=shots,
            version=at(content, "versions").get(key, described.get("version")),
            limit=_stated(general, "max_samples"),
            items=items,
            **_of_task(described, shots),
            item_hash=hashes.get("hash_examples"),
            prompt_hash=hashes.get("hash_full_prompts"),
            chat_template=_lighteval_template(loaded),
            system_prompt=_stated(loaded, "system_prompt"),
            sampling=_stated(loaded, "generation_parameters"),
            context_length=loaded.get("max_length") or loaded.get("max_model_length"),
            precision=general.get("model_dtype") or loaded.get("dtype"),
        )
    revision = loaded.get("revision") or "main"
    model = f"{general.get('model_name') or ''}@{revision}"
    return ModelScores(model, step_in(model), scores, settings)


def _lighteval_template(model_config: Mapping[str, Any]) -> str | None:
    for key in model_config.keys() & {"override_chat_template", "use_chat_template"}:
        return {True: "used", False: "none"}.get(model_config[key], "if the tokenizer has one")
    return None


def _of_task(described: Mapping[str, Any], shots: Any) -> dict[str, str | None]:
    """Each group of `_TASK_KEYS` that the task's configuration has, as one text."""
    groups = {
        group: {key: described[key] for key in keys if described.get(key) not in (None, "", [], {})}
        for group, keys in _TASK_KEYS.items()
        if group != "few_shot_examples" or number(shots)
    }
    return {group: _shortened(own) for group, own in groups.items() if own}


def _stated(mapping: Mapping[str, Any], key: str) -> str | None:
    """None if the file does not have the key, and "none" if it says that there is none."""
    return (_shortened(mapping[key]) if mapping[key] else "none") if key in mapping else None


def _shortened(value: Any) -> str:
    text = _ADDRESS.sub("", json.dumps(value, sort_keys=True, ensure_ascii=False))
    return text if len(text) <= 100 else f"{text[:60]}... ({fingerprint(text)[:8]})"


def _scores(
    task: str, entries: Mapping[str, Any], items: int | None, content: Mapping[str, Any]
) -> Iterator[TaskScore]:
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
        yield TaskScore(
            task,
            metric_name((metric, extraction), keys.values()),
            number(entries[key]),
            number(entries.get(f"{metric}_stderr{key.removeprefix(metric)}")),
            items,
            better if isinstance(better, bool) else None,
            (metric, extraction),
        )


def _of_evaluate(path: Path) -> Iterator[ModelScores]:
    columns = ("model", "benchmark", "metric", "value")
    by_model: dict[str, list[TaskScore]] = defaultdict(list)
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
        score = TaskScore(row["benchmark"], row["metric"], value, stderr, int(items or 0) or None)
        by_model[str(row["model"])].append(score)
    for model, scores in by_model.items():
        # Only the first score of a benchmark is sure to be over all its items.
        settings = {score.task: _known(items=score.items) for score in reversed(scores)}
        yield ModelScores(model, step_in(model), scores, settings)


def _known(**settings: Any) -> dict[str, str]:
    """As text, in which version 1 is version 1.0."""
    return {
        name.replace("_", " "): str(value)
        if name.endswith("hash") or (n := number(value)) is None
        else f"{n:.15g}"
        for name, value in settings.items()
        if value not in (None, "N/A")
    }


def task_of(samples: Path) -> str:
    """Its name is `samples_<task>_<time>.jsonl`."""
    stem = samples.name.partition(".jsonl")[0].removeprefix("samples_")
    return TIMESTAMP.sub("", stem).removesuffix("_")


def item_scores(samples: Path, scores: Sequence[TaskScore]) -> dict[TaskScore, dict[str, float]]:
    """By item, for the scores that are the mean of the file's items.

    That leaves out a perplexity or BLEU, and all scores if the file is cut short or of another run.
    An item's name holds the hash of its text, so that only the same questions are paired.
    """
    found: dict[TaskScore, dict[str, float]] = {score: {} for score in scores}
    for record in read_records(samples):
        row = record.fields
        if "doc_id" not in row:
            raise InputError(
                f"{samples} line {record.line} has no doc_id. Give the files of --log_samples."
            )
        item = f"{row['doc_id']}:{str(row.get('doc_hash', ''))[:8]}"
        for score, items in found.items():
            metric, extraction = score.logged_as or (score.metric, "none")
            logged = row.get(metric)
            value = float(logged) if isinstance(logged, bool) else number(logged)
            if value is not None and row.get("filter", extraction) == extraction:
                items[item] = value
    return {
        score: items
        for score, items in found.items()
        if items
        and score.value is not None
        and score.items in (None, len(items))
        and math.isclose(fmean(items.values()), score.value, rel_tol=1e-6, abs_tol=1e-9)
    }
