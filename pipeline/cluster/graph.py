"""The stage graph as DVC reads it, and which stages are outdated."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.cluster.locks import exclusive
from pipeline.layout import Layout, Run
from pipeline.specs import Specs, StoredSpec, spec_text, why_changed
from shadows_core.errors import InputError


@dataclass(frozen=True)
class Node:
    """One stage of the graph."""

    #: DVC's name, such as `train@coverage-0`.
    name: str
    #: The outdated stages that it waits for.
    upstream: tuple[str, ...]
    #: Why it is outdated; None if it is up to date.
    reason: str | None
    #: Whether a `dvc repro` on this machine is running it now.
    in_dvc: bool = False

    @property
    def stage(self) -> str:
        return self.name.partition("@")[0]

    @property
    def run(self) -> Run | None:
        condition, _, seed = self.name.partition("@")[2].rpartition("-")
        return Run(condition, int(seed)) if condition and seed.isdecimal() else None


@contextmanager
def open_repository(layout: Layout) -> Iterator[Any]:
    """The study's DVC repository, whose errors are the user's to mend."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(layout.root), _wait_for_lock=True) as repository:
            yield repository
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


def read_graph(layout: Layout, specs: Specs) -> list[Node]:
    """Every stage but `resolve`, each after those it needs, as if `specs` had been written."""
    from dvc.repo.reproduce import plan_repro

    by_path = {str(layout.spec(*key)): (key, spec) for key, spec in specs.items()}
    nodes: dict[str, Node] = {}
    with open_repository(layout) as repository:
        with exclusive(layout, "dvc"), repository.lock:
            graph, stages = repository.index.graph, repository.index.stages
        being_written = _being_written(Path(repository.tmp_dir))
        for stage in plan_repro(graph, stages):
            if stage.name == "resolve":
                continue
            needed = [nodes[s.name] for s in graph.successors(stage) if s.name in nodes]
            upstream = tuple(node.name for node in needed if node.reason)
            in_dvc = any(out.fs_path in being_written for out in stage.outs)
            reason = _reason(stage, layout, by_path, upstream)
            nodes[stage.name] = Node(stage.name, upstream, reason, in_dvc)
    return list(nodes.values())


def _reason(
    stage: Any,
    layout: Layout,
    specs: Mapping[str, tuple[tuple[str, Run | None], StoredSpec]],
    upstream: tuple[str, ...],
) -> str | None:
    if not all(entry.hash_info for entry in stage.outs):
        return "has not run yet"
    for dependency in stage.deps:
        if dependency.fs_path in specs:
            key, spec = specs[dependency.fs_path]
            digest = hashlib.md5(spec_text(spec).encode(), usedforsecurity=False).hexdigest()
            if digest != dependency.hash_info.value:
                return why_changed(layout, *key, spec)
    if upstream:
        return f"follows {upstream[0]}" + (f" and {len(upstream) - 1} more" * (len(upstream) > 1))
    if stage.changed_stage() or stage.always_changed:
        return "its command changed" if stage.changed_stage() else "always runs"
    for entry in (*stage.deps, *stage.outs):
        if entry.fs_path not in specs and (status := entry.status()):
            return f"{entry.def_path} is {next(iter(status.values()))}"
    return None


def _being_written(dvc_scratch: Path) -> set[str]:
    import psutil

    try:
        writers = json.loads((dvc_scratch / "rwlock").read_bytes()).get("write", {})
    except (OSError, ValueError):
        return set()

    def is_alive(writer: dict[str, Any]) -> bool:
        try:
            return " ".join(psutil.Process(writer["pid"]).cmdline()).endswith(writer["cmd"])
        except psutil.Error:
            return False

    return {path for path, writer in writers.items() if is_alive(writer)}
