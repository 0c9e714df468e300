"""Bringing a study that an earlier release made to today's `dvc.yaml`, in place.

Those releases listed the stages of fine-tuning runs apart, as `examples` and `follow_up`, and the
first of them looped over conditions and seeds in place of runs. No result changes, so each stage
keeps its outputs and its entry in `dvc.lock`.

Plain `dvc repro` has read the old graph before `resolve` upgrades it, and follows that to its end.
For this one time it finds the specs under their former names too, and may call those stages.
"""

import io
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.layout import Layout, Run, template_folder
from shadows_core.atomic import atomic_file, link_or_copy
from shadows_core.errors import InputError, note

#: The former stages of fine-tuning runs, and those that they are now part of.
_FORMER = {"examples": "corpus", "follow_up": "train"}
#: Where the first release looked for the start of runs from a released model.
_RELEASED_START = "work/specs/released"
_FORMER_ENTRY = re.compile(rb"^ +(examples|follow_up)@", re.MULTILINE)
_FORMER_LOOP = re.compile(
    r"\$\{(matrix\.(?:conditions|follow_ups|runs|start|rows\.pretraining|rows\.fine_tuning))\}"
)
_LOOP = "${matrix.rows.all}"


def upgrade(layout: Layout) -> bool:
    """Upgrade whatever is of an earlier release, and give whether `dvc.yaml` was."""
    if not _is_former(layout.graph) and not _former_in_lock(layout):
        return False
    from pipeline.execution.locks import exclusive

    with exclusive(layout, "dvc"):
        was_old = _is_former(layout.graph)
        if was_old:
            _upgrade_graph(layout)
        _rename_in_lock(layout)
    return was_old


def current_stage(layout: Layout, name: str) -> str:
    """The stage to run for this name, which DVC may have from the graph before its upgrade."""
    if (layout.specs / "follow_up").is_dir():
        upgrade(layout)  # DVC may have recorded a stage under its former name meanwhile
    return _FORMER.get(name, name)


def keep_former_specs(layout: Layout, fine_tuning: list[Run]) -> None:
    """For the `dvc repro` that has read the graph before its upgrade."""
    for former, stage in _FORMER.items():
        for run in fine_tuning:
            link_or_copy(layout.spec(stage, run), layout.spec(former, run))


def remove_former_specs(layout: Layout) -> None:
    for folder in (*(layout.specs / former for former in _FORMER), layout.root / _RELEASED_START):
        shutil.rmtree(folder, ignore_errors=True)


def current_matrix(params: Mapping[str, Any]) -> Any:
    """The `matrix` of `params.yaml` as this release writes it, whichever wrote the file."""
    matrix = params.get("matrix")
    if not isinstance(matrix, dict) or "follow_ups" not in matrix:
        return matrix
    rows = {}
    for run, start in _starts(matrix, params["seeds"]):
        data = "work/instructions" if run.condition in matrix["follow_ups"] else "work/pool"
        start = "work/instructions/examples" if start.startswith("work/specs/") else start
        rows[str(run)] = {"condition": run.condition, "seed": run.seed}
        rows[str(run)] |= {"data": data, "start": start}
    return {"rows": {"all": rows}}


def _starts(matrix: Mapping[str, Any], seeds: list[int]) -> Iterator[tuple[Run, str]]:
    if "rows" in matrix:
        for row in (matrix["rows"]["pretraining"] | matrix["rows"]["fine_tuning"]).values():
            yield Run(row["condition"], row["seed"]), row["start"]
        return
    for name in matrix["runs"]:
        for seed in seeds:
            trunk = f"{matrix['start']}/seed{seed}"
            yield Run(name, seed), trunk if name in matrix["follow_ups"] else "work/pool"


def _is_former(graph: Path) -> bool:
    text = graph.read_text(encoding="utf-8", errors="replace") if graph.is_file() else ""
    return bool(_FORMER_LOOP.search(re.sub("#.*", "", text)))


def _former_in_lock(layout: Layout) -> set[str]:
    """A stage that `dvc.yaml` has by such a name, after its upgrade, is the user's own."""
    found = _FORMER_ENTRY.findall(layout.lock.read_bytes()) if layout.lock.is_file() else []
    return {name.decode() for name in found} - set(_read(layout.graph)["stages"] if found else ())


def _upgrade_graph(layout: Layout) -> None:
    """`dvc.yaml` goes last, so that an interrupted upgrade is made again."""
    from pipeline.execution.repository import copy_run_cache

    graph, params = _read(layout.graph), _read(layout.params) if layout.params.exists() else {}
    for former, stage in _FORMER.items():
        for folder in (layout.specs, layout.cache / "executed"):
            for path in folder.glob(f"{former}/*.json"):
                link_or_copy(path, folder / stage / path.name)
        shutil.rmtree(layout.cache / "executed" / former, ignore_errors=True)
        graph["stages"].pop(former, None)
    copy_run_cache(layout, lambda one: _as_train(one) if " follow_up " in one["cmd"] else None)
    for name in ("corpus", "train", "spectra", "evaluate"):
        if name in graph["stages"]:
            graph["stages"][name] = _looping_over_runs(name, graph["stages"][name])
    for name, stage in graph["stages"].items():
        _spell_out_loops(stage, params, name)
    if params:
        _write(layout.params, params | {"matrix": current_matrix(params)})

    template, backup = template_folder() / "dvc.yaml", layout.work / "dvc-before-upgrade.yaml"
    news = "dvc.yaml, dvc.lock and params.yaml are upgraded. That reruns nothing; commit them."
    if _plain(graph) == _plain(_read(template)):
        with atomic_file(layout.graph) as scratch:
            shutil.copyfile(template, scratch)
    else:
        link_or_copy(layout.graph, backup)
        _write(layout.graph, graph)
        news += (
            " Your edits to dvc.yaml are kept, apart from any within `examples` and `follow_up`, "
            f"which are now part of `corpus` and `train`. The former file is {backup}."
        )
    note(news)


def _looping_over_runs(name: str, stage: Any) -> dict[str, Any]:
    body = stage.get("do", stage)
    body.pop("matrix", None)
    if pool := {"corpus": "${item.data}", "train": "${item.start}"}.get(name):
        body["deps"] = [pool if path == "work/pool" else path for path in body["deps"]]
    return {"foreach": _LOOP, "do": body}


def _spell_out_loops(node: Any, params: Mapping[str, Any], stage: str) -> None:
    """A user's own stage may use a part of `matrix` that is gone. It gets that part's content."""

    def content(match: re.Match[str]) -> Any:
        note(
            f"The stage {stage} of dvc.yaml used {match[0]}, which is gone, and now has its value "
            f"written out. To follow the study as it grows, use `foreach: {_LOOP}`."
        )
        value: Any = params
        for part in match[1].split("."):
            value = value.get(part, {})
        return value

    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        if isinstance(value, dict | list):
            _spell_out_loops(value, params, stage)
        elif isinstance(value, str) and _FORMER_LOOP.search(value):
            whole = _FORMER_LOOP.fullmatch(value)
            node[key] = content(whole) if whole else _FORMER_LOOP.sub(content, value)


def _rename_in_lock(layout: Layout) -> None:
    if not (formers := _former_in_lock(layout)):
        return
    lock, graph = _read(layout.lock), _read(layout.graph)["stages"]
    entries = lock["stages"]
    for name in list(entries):
        former, _, key = name.partition("@")
        if key and former in formers:
            stage = _FORMER[former]
            entry = _as_train(entries.pop(name)) if stage == "train" else entries.pop(name)
            entries[f"{stage}@{key}"] = _as_item(entry, stage, key, graph[stage]["do"], entries)
    _write(layout.lock, lock)


def _as_train(entry: Mapping[str, Any]) -> dict[str, Any]:
    """DVC's record of a `follow_up`. With a trunk, its view stands for the examples."""
    deps = {
        (path := dep["path"].replace("specs/follow_up/", "specs/train/")): {**dep, "path": path}
        for dep in entry["deps"]
        if not dep["path"].startswith(_RELEASED_START)
    }
    if any(path.startswith("runs/") for path in deps):
        deps.pop("work/instructions/examples", None)
    command = entry["cmd"].replace("stage follow_up", "stage train")
    return {**entry, "cmd": command, "deps": [deps[path] for path in sorted(deps)]}


def _as_item(
    entry: Mapping[str, Any], stage: str, key: str, body: Mapping[str, Any], entries: Any
) -> dict[str, Any]:
    """With the command and the fixed dependencies of the loop that it joins, edited or not."""
    condition, _, seed = key.rpartition("-")
    command = body["cmd"]
    for variable, value in {"item.condition": condition, "item.seed": seed, "key": key}.items():
        command = (
            command.replace(f"${{{variable}}}", value) if isinstance(command, str) else command
        )
    others = [entries[name] for name in entries if name.startswith(f"{stage}@")]
    deps = {
        dep["path"]: dict(dep)
        for other in (*others, entries.get("instructions", {}))
        for dep in other.get("deps", ())
        if dep["path"] in body["deps"]
    }
    for dep in entry["deps"]:
        path = dep["path"].replace("work/specs/examples/", "work/specs/corpus/")
        deps[path] = {**dep, "path": path}
    return {**entry, "cmd": command, "deps": [deps[path] for path in sorted(deps)]}


def _read(path: Path) -> Any:
    """With its comments, as DVC reads it."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML().load(path.read_bytes())
    except YAMLError as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{path} cannot be upgraded, as it is not YAML: {cause}. Mend it."
        ) from None


def _write(path: Path, content: Any) -> None:
    from ruamel.yaml import YAML

    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.dump(content, text)
    with atomic_file(path) as scratch:
        scratch.write_text(text.getvalue(), encoding="utf-8")


def _plain(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    return [_plain(value) for value in node] if isinstance(node, list) else node
