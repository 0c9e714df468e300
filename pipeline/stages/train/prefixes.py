"""A study's finished runs in the store of prefixes: each is a prefix of full length.

So a run that only has another name is not trained again, be it a cell of a grid, a dose, a branch
or the trial that `shadows tune` chose.
"""

import csv
import json
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_interventions.sources.files import Files
from pipeline.layout import Layout, Run
from pipeline.stages.run_files import read_measured, view_fingerprint
from pipeline.stages.specs import StoredSpec, last_executed, stage_code
from pipeline.stages.train.starts import recorded_origin
from shadows_core.atomic import atomic_folder, link_or_copy
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import PROOF, RUN
from shadows_core.tables import write_csv
from shadows_core.versions import same_version
from train.checkpoints.prefixes import KeptRun, discard, keep_run, kept_runs, whole_runs

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.stages.specs import Specs

_KEYS = ("settings", "seed", "spec_fingerprint", "view_fingerprint", "code", "start")


def full_prefix(settings: Mapping[str, Any], seed: int, view: str, origin: str | None) -> str:
    """The key of a whole run. It has no name in it, and no launcher, which retrains nothing."""
    return f"{_family(settings, seed)}-{fingerprint([view, origin])}"


def keep_finished(layout: Layout, run: Run, store: Path) -> None:
    if record := RUN.read_if_valid(layout.run(run) / "run.json", *_KEYS):
        origin = recorded_origin(layout, record)
        if origin is None and isinstance(record["start"], dict):
            return
        key = full_prefix(record["settings"], run.seed, record["view_fingerprint"], origin)
        keep_run(store, key, layout.run(run), layout.live(run))


def take_finished(
    layout: Layout,
    run: Run,
    key: str,
    notes: Mapping[str, Any],
    is_equal: Callable[[Mapping[str, Any]], bool],
) -> bool:
    """Whether the store has this run under any name. If so, it is now this one, with `notes`."""
    found = [kept for kept in kept_runs(layout.states, key) if is_equal(kept.record)]
    if any(_is_forced(layout, run, kept, notes) for kept in found):
        for kept in found:  # or a later attempt would take what this one is to replace
            discard(kept.folder)
        return False
    found.sort(key=lambda kept: kept.record["condition"] != run.condition)
    if not (taken := next(whole_runs(found), None)):
        return False
    with atomic_folder(layout.live(run)) as scratch:
        link_or_copy(taken.curves, scratch)
        (scratch / "plots").mkdir(exist_ok=True)  # DVC expects these of every run
        if not (scratch / "metrics.json").exists():
            (scratch / "metrics.json").write_text("{}\n")
    with atomic_folder(layout.run(run)) as scratch:
        link_or_copy(taken.outputs, scratch)
        relabel(scratch, run, notes)
    other = Run(taken.record["condition"], run.seed)
    print(
        f"{run} had finished already, so its outputs are only put back."
        if other == run
        else f"{run} equals the finished run {other}, and so is not trained again."
    )
    return True


def relabel(folder: Path, run: Run, notes: Mapping[str, Any]) -> None:
    """Give a finished run the name, the spec and the trunk's name that it has now."""
    record = RUN.read(folder / "run.json")
    now = record | {"spec_fingerprint": notes["spec_fingerprint"], "start": notes["start"]}
    if isinstance(start := notes["start"], dict):
        evidence = {
            k: v for k, v in record["start"].items() if k in ("files", "losses", "stand_in")
        }
        now["start"] = start | evidence
        if record.get("first_step"):
            now["branched_from"] = record["branched_from"] | {"condition": start["condition"]}
    if record["condition"] != run.condition:
        now |= {"condition": run.condition, "trained_as": record["condition"]}
        for table in list(folder.glob("*.csv")):
            with table.open(newline="", encoding="utf-8") as file:
                header, *rows = csv.reader(file)
            write_csv(table, header, ([run.condition, *row[1:]] for row in rows))
    if now != record:
        RUN.write(folder / "run.json", now)


def stock_store(study: "Study", specs: "Specs") -> None:
    """Keep the finished runs that an unfinished one may equal, before DVC deletes any.

    The others leave the store, whose links would otherwise outlast `dvc gc`.
    """
    layout, wanted, done = study.layout, set(), set()
    for run in study.runs:  # each comes after its trunk
        trunk = study.conditions[run.condition].trunk_here
        if (not trunk or trunk.run(run.seed) in done) and _is_done(layout, run, specs):
            done.add(run)
        else:
            settings = specs["train", run].settings
            wanted.add(_family(settings.get("run", settings), run.seed))
    for place, run in _finished(study) if wanted else ():
        record = RUN.read_if_valid(place.run(run) / "run.json", *_KEYS)
        if record and _family(record["settings"], run.seed) in wanted:
            keep_finished(place, run, layout.states)
    shutil.rmtree(layout.cache / "replaced", ignore_errors=True)
    for kept in kept_runs(layout.states, "*"):
        if _family(kept.record["settings"], kept.record["seed"]) not in wanted:
            discard(kept.folder)


def only_renamed(study: "Study", specs: "Specs", runs: Collection[Run]) -> set[Run]:
    """Those of `runs` that a finished run equals in its specs, but for names.

    This is a forecast, for a study whose pool and decontamination are up to date. Whether a run is
    taken is decided by its corpus, once that is built.
    """
    from data_interventions.pool.store import POOL

    layout, finished = study.layout, dict[Run, tuple[str, Run | None]]()
    pool = POOL.read_if_valid(layout.pool / "pool.json", "identity") or {}
    for run in (run for place, run in _finished(study) if place == layout):
        record = RUN.read_if_valid(layout.run(run) / "run.json", *_KEYS)
        corpus, train = (last_executed(layout, stage, run) for stage in ("corpus", "train"))
        if not (record and corpus and train and (layout.view(run) / "view.json").exists()):
            continue
        view = json.loads((layout.view(run) / "view.json").read_bytes())
        files = Files(layout.root, layout.cache / "views" / run.path)
        if (
            record["spec_fingerprint"] == train.fingerprint
            and (study.keep_runs or same_version(record["code"], stage_code("train")))
            and record["view_fingerprint"] == view_fingerprint(layout.view(run), files)
            and all(own["identity"] == pool.get("identity") for own in view.get("pools", ())[:1])
        ):
            finished[run] = _nameless(corpus, train)
    now = {run: _nameless(specs["corpus", run], specs["train", run]) for run in study.runs}
    keys = {_with_trunks(run, finished): run for run in finished}
    return {run for run in runs if keys.get(_with_trunks(run, now), run) != run}


def _nameless(corpus: StoredSpec, train: StoredSpec) -> tuple[str, Run | None]:
    """A fingerprint of a run's specs with no condition's name in it, and its trunk here."""
    spec = train.parsed("train")
    trunk, start = spec.trunk, None
    if trunk and not trunk.study:
        start = trunk.run(spec.seed)
        spec = replace(spec, trunk=replace(trunk, condition=""), trunk_fingerprint="")
    return fingerprint([_unnamed(corpus.settings | {"control": None}), spec]), start


def _unnamed(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _unnamed(value) for key, value in settings.items() if key != "condition"}
    return list(map(_unnamed, settings)) if isinstance(settings, list) else settings


def _with_trunks(run: Run, known: Mapping[Run, tuple[str, Run | None]]) -> tuple[str, ...]:
    keys = list[str]()
    at: Run | None = run
    while at and len(keys) <= len(known):
        key, at = known.get(at, ("", None))
        keys.append(key)
    return tuple(keys)


def _family(settings: Mapping[str, Any], seed: int) -> str:
    """What a run's spec and its record both say. An image encoder adds to the record's `freeze`."""
    return fingerprint([settings["model"], {**settings["training"], "freeze": None}, seed])


def _finished(study: "Study") -> Iterator[tuple[Layout, Run]]:
    """Also the runs under names that the study no longer has, and those that 0.2.0 set aside."""
    layout = study.layout
    for place in (layout, *map(Layout, layout.cache.glob("replaced/*"))):
        folders = place.root.glob("runs/*/seed*")
        runs = {Run(f.parent.name, int(f.name[4:])) for f in folders if f.name[4:].isdecimal()}
        yield from ((place, run) for run in sorted(runs.union(study.runs)))


def _is_done(layout: Layout, run: Run, specs: "Specs") -> bool:
    """Whether it was trained under today's specs, and measured, by when DVC has recorded it."""
    record = RUN.read_if_valid(layout.run(run) / "run.json", *_KEYS)
    proof = PROOF.read_if_valid(layout.proof(run) / "proof.json", "spec_fingerprint")
    if not record or not proof or not read_measured(layout.spectra(run)):
        return False
    files = Files(layout.root, layout.cache / "views" / run.path)
    return bool(
        record["spec_fingerprint"] == specs["train", run].fingerprint
        and proof["spec_fingerprint"] == specs["corpus", run].fingerprint
        and record["view_fingerprint"] == view_fingerprint(layout.view(run), files)
        and (
            "checkpoint_files" not in record
            or _is_measured(layout, run, record["checkpoint_files"])
        )
    )


def _is_measured(layout: Layout, run: Run, checkpoint_files: Mapping[str, str]) -> bool:
    return read_measured(layout.spectra(run)) == fingerprint(checkpoint_files)


def _is_forced(layout: Layout, run: Run, kept: KeptRun, notes: Mapping[str, Any]) -> bool:
    """A run that was done, and starts again under its own name and spec, is meant to be trained."""
    own = (kept.record["condition"], kept.record["spec_fingerprint"])
    return own == (run.condition, notes["spec_fingerprint"]) and _is_measured(
        layout, run, kept.checkpoints
    )
