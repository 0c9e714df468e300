"""The stage graph as DVC reads it, and which stages are outdated."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pipeline.config.runs.forks import leaders
from pipeline.config.study import Study
from pipeline.execution.repository import ALWAYS_RUNS, Stage, being_written, open_repository
from pipeline.layout import Layout, Run
from pipeline.stages.specs import Specs, StoredSpec, spec_text, why_changed
from pipeline.stages.train.starts import lacking_states
from shadows_core.errors import InputError, nearest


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
    #: Whether it is due only as an earlier stage is, and so may yet prove to be up to date.
    only_follows: bool = False
    #: Whether it is due only as it is a user's stage that is never up to date.
    always_runs: bool = False

    @property
    def stage(self) -> str:
        return self.name.partition("@")[0]

    @property
    def run(self) -> Run | None:
        return Run.of_stage(self.name)


def read_graph(layout: Layout, specs: Specs) -> list[Node]:
    """Every stage but `resolve`, each after those it needs, as if `specs` had been written."""
    with open_repository(layout, writes=False) as repository:
        return nodes_of(repository.stages(), layout, specs)


def nodes_of(stages: Mapping[str, Stage], layout: Layout, specs: Specs) -> list[Node]:
    by_path = {str(layout.spec(*key)): (key, spec) for key, spec in specs.items()}
    written = being_written(layout)
    nodes: dict[str, Node] = {}
    for name, stage in stages.items():
        if name != "resolve":
            upstream = tuple(up for up in stage.needs if up in nodes and nodes[up].reason)
            in_dvc = any(output in written for output in stage.outputs)
            nodes[name] = replace(_node(stage, layout, by_path, upstream), in_dvc=in_dvc)
    return list(nodes.values())


def with_trials(
    nodes: Sequence[Node], study: Study, targets: Sequence[str], finished: Container[str]
) -> list[Node]:
    """The stages of the open round's trials join the graph only if one of them is asked for.

    DVC has no record of them, so all are due but those that the present submission has `finished`.
    """
    found = {node.name: node for node in nodes}
    is_asked = any((run := Run.of_stage(target)) and run.is_trial for target in targets)
    for run in (run for run in study.runs if is_asked and run.is_trial):
        trunk = study.conditions[run.condition].trunk_here
        needs = {
            "corpus": ["pool", "tasks", "overlap"],
            "train": [f"corpus@{run}", *([f"train@{trunk.run(run.seed)}"] if trunk else [])],
            "evaluate": [f"train@{run}"],
        }
        for stage, earlier in needs.items():
            upstream = tuple(name for name in earlier if found[name].reason)
            own = f"{stage}@{run}"
            is_due = upstream or own not in finished
            found[own] = Node(own, upstream, "is a trial" if is_due else None)
    return list(found.values())


def outdated(nodes: Sequence[Node], targets: Sequence[str] = ()) -> list[Node]:
    """The outdated stages that `targets` need, or all. As in DVC, `train` is every `train@...`."""
    known = {"resolve", *(name for node in nodes for name in (node.name, node.stage))}
    for target in targets:
        if target not in known:
            raise InputError(
                f'There is no stage "{target}".{nearest(target, known)} '
                "`shadows status` lists the stages."
            )
    needed = {n.name for n in nodes if not targets or n.name in targets or n.stage in targets}
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.upstream)
    return [node for node in nodes if node.reason and node.name in needed]


def after_their_leaders(nodes: Sequence[Node], study: Study) -> list[Node]:
    """Each run also waits for the one whose prefix it can take, so that this is trained once."""
    runs = {node.run for node in nodes if node.stage == "train" and node.run}
    sharing = leaders(study.table, runs) if study.launcher.share_prefix else {}
    found = {
        run: first for first, *others in lacking_states(study, runs).values() for run in others
    }
    found |= {run: leader for run, (leader, _) in sharing.items()}
    by_name = {node.name: node for node in nodes}
    for run, leader in found.items():
        node = by_name[f"train@{run}"]
        by_name[node.name] = replace(node, upstream=(*node.upstream, f"train@{leader}"))
    ordered: dict[str, Node] = {}

    def add(name: str) -> None:
        if name not in ordered:
            for earlier in by_name[name].upstream:
                add(earlier)
            ordered[name] = by_name[name]

    for name in by_name:
        add(name)
    return list(ordered.values())


def _node(
    stage: Stage,
    layout: Layout,
    specs: Mapping[str, tuple[tuple[str, Run | None], StoredSpec]],
    upstream: tuple[str, ...],
) -> Node:
    node = partial(Node, stage.name, upstream)
    if not stage.has_run:
        return node("has not run yet")
    for dependency in stage.dependencies:
        if dependency in specs:
            key, spec = specs[dependency]
            if not stage.ran_with(dependency, spec_text(spec).encode()):
                return node(why_changed(layout, *key, spec))
    if upstream:
        others = f" and {len(upstream) - 1} more" * (len(upstream) > 1)
        return node(f"follows {upstream[0]}{others}", only_follows=True)
    change = stage.first_change(ignored=specs)
    return node(change, always_runs=change == ALWAYS_RUNS)
