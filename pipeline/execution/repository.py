"""All that the project knows of DVC's internals. No other module imports DVC.

`dvc repro` holds locks by process id for as long as a stage runs, which means nothing on another
node, and passes no signal on. So we run a stage's command ourselves, and take here the steps that
DVC takes before and after it.
"""

import hashlib
import importlib
import json
import logging
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pipeline.execution.locks import exclusive, has_flock, is_disk_full
from pipeline.layout import Layout, Run
from pipeline.upgrade import upgrade
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError

_SMALLEST_BYTES = 2**20
_MD5_CHARACTERS = 32


class SharedHashes:
    """The hashes of a study's large files, kept where all nodes can read them.

    DVC's own table is SQLite in WAL mode, which nodes cannot share. Here each process that has
    something to add writes a file of its own. As in DVC, a hash counts for as long as its file has
    the same `ino`, `mtime` and `size`, so it also serves the file's hard link in the cache.
    """

    def __init__(self, layout: Layout) -> None:
        self._folder = layout.jobs / "hashes-v1"
        self._new: dict[str, str] = {}

    def get(self, file: Mapping[str, Any]) -> str | None:
        return self._known.get(key) if (key := _key(file)) else None

    def add(self, file: Mapping[str, Any], md5: str) -> None:
        if (key := _key(file)) and key not in self._known:
            self._known[key] = self._new[key] = md5

    def publish(self) -> None:
        if self._new:
            with atomic_file(self._folder / f"{uuid.uuid4().hex}.txt") as scratch:
                scratch.write_text("".join(f"{key} {md5}\n" for key, md5 in self._new.items()))
            self._new = {}

    @cached_property
    def _known(self) -> dict[str, str]:
        texts = (path.read_text(errors="replace") for path in self._folder.glob("[!.]*.txt"))
        rows = (line.partition(" ") for text in texts for line in text.splitlines())
        return {key: md5 for key, _, md5 in rows if len(md5) == _MD5_CHARACTERS and md5.isalnum()}


def _key(file: Mapping[str, Any]) -> str | None:
    is_large = "ino" in file and file["size"] >= _SMALLEST_BYTES
    return f"{file['ino']}/{file['mtime']!r}/{file['size']}" if is_large else None


#: DVC names the stage to its command in this variable.
STAGE_VARIABLE = "DVC_STAGE"

#: The reason for which a stage with `always_changed` is due.
ALWAYS_RUNS = "always runs"

#: DVC dates its lock of hard links a year ahead. A nearer date marks it as taken by us.
_OUR_LIFETIME = timedelta(minutes=5)


class Stage:
    """One stage of the study's `dvc.yaml`, with what `dvc.lock` says of it."""

    def __init__(self, stage: Any, needs: tuple[str, ...], hashes: dict[Any, Any]) -> None:
        self.dvc, self.needs, self._hashes = stage, needs, hashes
        self.name: str = stage.name
        self.folder: str = stage.wdir
        self.commands: list[str] = (
            stage.cmd.splitlines() if isinstance(stage.cmd, str) else list(stage.cmd)
        )
        self.dependencies: list[str] = [entry.fs_path for entry in stage.deps]
        self.outputs: list[str] = [entry.fs_path for entry in stage.outs]
        #: What DVC adds to the environment of the stage's commands.
        self.environment = {"DVC_ROOT": stage.repo.root_dir, STAGE_VARIABLE: self.name}

    @property
    def has_run(self) -> bool:
        return all(entry.hash_info for entry in self.dvc.outs)

    def ran_with(self, dependency: str, content: bytes) -> bool:
        """Whether that file had this content when the stage last ran."""
        entry = self.dvc.deps[self.dependencies.index(dependency)]
        digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
        return bool(entry.hash_info.value == digest)

    def first_change(self, ignored: Container[str]) -> str | None:
        """Why DVC would run the stage again, apart from the files `ignored`.

        Stages that were read together hash each folder once, so ask before any of them runs.
        """
        if self.dvc.changed_stage():
            return "its command changed"
        if self.dvc.always_changed:
            return ALWAYS_RUNS
        for entry in (*self.dvc.deps, *self.dvc.outs):
            if entry.fs_path not in ignored and (status := _status(entry, self._hashes)):
                return f"{entry.def_path} is {next(iter(status.values()))}"
        return None


def _status(entry: Any, hashes: dict[Any, Any]) -> dict[str, str]:
    if type(entry).__name__ in ("Output", "Dependency"):  # the others are not hashed by their path
        key = entry.fs_path, entry.hash_name
        entry.get_hash = hashes.setdefault(key, cache(entry.get_hash))
    try:
        return dict(entry.status())
    finally:
        vars(entry).pop("get_hash", None)


class TrialStage(Stage):
    """A stage of a trial of `shadows tune`. DVC has no record of it, so it is run when asked for.

    That repeats no training and no scoring, which are kept under fingerprints.
    """

    def __init__(self, layout: Layout, stage: str, run: Run) -> None:
        self.name, self.folder = f"{stage}@{run}", str(layout.root)
        self.commands = [f"shadows stage {stage} --condition {run.condition} --seed {run.seed}"]
        self.environment = {STAGE_VARIABLE: self.name}
        self.folders = {
            "corpus": (layout.view(run), layout.proof(run)),
            "train": (layout.run(run), layout.live(run)),
            "evaluate": (layout.scores(run),),
        }[stage]


class Repository:
    """The study's DVC repository. It is locked only within each method.

    DVC's run cache goes by the working folder, so stages that use it, which are all but `resolve`,
    can be prepared and recorded only from within the study.
    """

    def __init__(self, layout: Layout, dvc: Any, writes: bool) -> None:
        self.layout, self.dvc, self._writes = layout, dvc, writes
        self._file = str(Path(dvc.root_dir, "dvc.yaml"))
        self._lock_file = _LockFile(layout.root / "dvc.lock")
        self._hashes = SharedHashes(layout)
        _extend_state(dvc.state, self._hashes)

    def stages(self) -> dict[str, Stage]:
        """By name, in the order of `dvc repro`."""
        from dvc.repo.reproduce import plan_repro

        with self._locked():
            graph, every = self.dvc.index.graph, self.dvc.index.stages
        own = {stage for stage in every if stage.path == self._file}
        hashes = dict[Any, Any]()
        needs = {stage: tuple(s.name for s in graph.successors(stage) if s in own) for stage in own}
        return {s.name: Stage(s, needs[s], hashes) for s in plan_repro(graph, every) if s in own}

    def stage(self, name: str) -> Stage:
        """One stage, without the cost of the whole graph."""
        if (run := Run.of_stage(name)) and run.is_trial:
            return TrialStage(self.layout, name.partition("@")[0], run)
        with self._locked():
            return Stage(self.dvc.stage.load_one(self._file, name), (), {})

    def prepare(self, stage: Stage) -> list[str] | None:
        """Clear the stage's outputs, and give the commands that are left to run.

        There are none if the run cache had the outputs, and None if the stage is up to date.
        """
        from dvc.stage.cache import RunCacheNotFoundError

        if isinstance(stage, TrialStage):
            for folder in stage.folders:
                shutil.rmtree(folder, ignore_errors=True)
            return stage.commands
        with _user_errors(), _hashed(stage), self._locked():
            if not stage.dvc.changed():
                return None
            stage.dvc.remove_outs()
            try:
                self.dvc.stage_cache.restore(stage.dvc)
            except RunCacheNotFoundError:
                return stage.commands
            return []

    def record(self, stage: Stage) -> None:
        """Put the stage's outputs in the cache, and their hashes in `dvc.lock`."""
        if isinstance(stage, TrialStage):
            return
        with _user_errors(), _hashed(stage), self._locked():
            stage.dvc.save(run_cache=all(out.use_cache for out in stage.dvc.outs))
            stage.dvc.commit()
            self._lock_file.update(stage)
            self.dvc.scm_context.track_file(str(self._lock_file.path))
            self.share_hashes()

    def share_hashes(self) -> None:
        """Spare other nodes the reading of the large files that have been hashed here."""
        self._hashes.publish()

    def evict_damaged(self) -> int:
        """Take the files whose bytes have changed out of the cache; give their number.

        DVC trusts a read-only file, though writing to an output also writes to its hard link here.
        Only files that have changed since they were last hashed are read.
        """
        from dvc_data.hashfile.db import HashFileDB
        from dvc_objects.errors import ObjectFormatError

        store, damaged = self.dvc.cache.local, 0
        for name in list(store.all()):
            try:
                HashFileDB.check(store, name)
            except ObjectFormatError:
                damaged += 1
        return damaged

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with exclusive(self.layout, "dvc", self._writes), ExitStack() as stack:
            if self.dvc.config["core"].get("hardlink_lock"):
                self._break_our_lock()
            try:
                stack.enter_context(self.dvc.lock)
            except OSError as error:  # DVC writes its process id into its lock
                if self._writes or not is_disk_full(error):
                    raise
            with self.dvc.scm_context(quiet=True):
                yield

    def _break_our_lock(self) -> None:
        """A lock of hard links outlives a killed job. It is our turn, so one of ours is stale."""
        lock = Path(self.dvc.tmp_dir, "lock")
        with suppress(FileNotFoundError):
            if lock.stat().st_mtime < time.time() + timedelta(days=1).total_seconds():
                lock.with_name("rwlock.lock").unlink(missing_ok=True)
                lock.unlink()


class _LockFile:
    """`dvc.lock`, as DVC writes it.

    DVC parses and formats the whole file for each stage, which takes a second in a study of a
    hundred, and overwrites it in place. This keeps each entry's text, and replaces the file whole.
    """

    _HEAD = "schema: '2.0'\n"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = ""
        self._others = self._HEAD
        self._entries: dict[str, str] = {}

    def update(self, stage: Stage) -> None:
        from dvc.stage.serialize import to_lockfile
        from dvc.utils.serialize import dumps_yaml, parse_yaml_for_update

        def format_entries(stages: dict[str, Any]) -> None:
            for name, entry in stages.items():
                text = dumps_yaml({"stages": {name: entry}})
                self._entries[name] = text.removeprefix("stages:\n")

        found = self.path.read_text(encoding="utf-8") if self.path.exists() else ""
        if found != self._written:  # another process has recorded a stage
            content = parse_yaml_for_update(found, str(self.path))
            self._entries = {}
            format_entries(content.pop("stages", None) or {})
            self._others = dumps_yaml(content) if content else self._HEAD
        format_entries(to_lockfile(stage.dvc))
        self._written = "".join([self._others, "stages:\n", *self._entries.values()])
        with atomic_file(self.path) as scratch:
            scratch.write_text(self._written, encoding="utf-8")


@contextmanager
def open_repository(layout: Layout, writes: bool = True) -> Iterator[Repository]:
    """One that is only read (not `writes`) also opens on a full disk."""
    from dvc.repo import Repo

    for name in ("dvc.progress", "dvc_data.callbacks"):  # or a bar flickers for each folder hashed
        logging.getLogger(name).setLevel(logging.CRITICAL)
    upgrade(layout)
    # Without `flock`, DVC's usual lock would look busy for ever.
    config = {} if has_flock(layout) else {"core": {"hardlink_lock": True}}
    with _user_errors(), ExitStack() as stack:
        with nullcontext() if writes else _hash_table_optional():
            dvc = stack.enter_context(Repo(str(layout.root), config=config, _wait_for_lock=True))
        if dvc.config["core"].get("hardlink_lock"):
            dvc.lock.lifetime = _OUR_LIFETIME
        yield Repository(layout, dvc, writes)


@contextmanager
def _hash_table_optional() -> Iterator[None]:
    """DVC's table of hashes only saves time, and SQLite needs room to open it and to fill it."""
    module: Any = importlib.import_module("dvc_data.hashfile.state")

    def open_table(*arguments: Any) -> Any:
        try:
            table = own(*arguments)
        except (sqlite3.OperationalError, OSError):
            return module.StateNoop()
        table.save, table.save_many = if_room(table.save), if_room(table.save_many)
        return table

    def if_room(save: Callable[..., None]) -> Callable[..., None]:
        def attempt(*arguments: Any, **options: Any) -> None:
            with suppress(sqlite3.OperationalError):
                save(*arguments, **options)

        return attempt

    own, module.State = module.State, open_table
    try:
        yield
    finally:
        module.State = own


def copy_run_cache(
    layout: Layout, rewrite: Callable[[dict[str, Any]], dict[str, Any] | None]
) -> None:
    """Give entries of DVC's run cache a second form, under which a renamed stage finds them."""
    from dvc.repo import Repo
    from dvc.stage.cache import _get_cache_hash
    from dvc.utils.serialize import dump_yaml, load_yaml

    if not (layout.root / ".dvc").is_dir():
        return
    with _user_errors(), Repo(str(layout.root)) as dvc:
        folder = Path(dvc.stage_cache.cache_dir)
    for path in list(folder.glob("*/*/*")):
        with suppress(InputError), _user_errors():  # DVC does without a damaged entry too
            if (stored := load_yaml(str(path))) and (entry := rewrite(stored)):
                key = _get_cache_hash(dict(entry), key=True)
                with atomic_file(folder / key[:2] / key / _get_cache_hash(entry)) as scratch:
                    dump_yaml(str(scratch), entry)


def _extend_state(state: Any, shared: SharedHashes) -> None:
    """Have DVC's table of hashes, which is this machine's, also read and fill the shared one."""
    from dvc_data.hashfile.hash_info import HashInfo
    from dvc_data.hashfile.meta import Meta

    own_get, own_get_many, own_save_many = state.get, state.get_many, state.save_many

    def exchanged(info: dict[str, Any], meta: Any, found: Any) -> tuple[Any, Any]:
        if found and found.name == "md5":
            shared.add(info, found.value)
        elif not found and (value := shared.get(info)):
            return Meta.from_info(info), HashInfo("md5", value)
        return meta, found

    def get(path: str, fs: Any, info: dict[str, Any] | None = None) -> tuple[Any, Any]:
        info = info or (fs.info(path) if fs.exists(path) else {})
        return exchanged(info, *own_get(path, fs, info))

    def get_many(paths: Iterable[str], fs: Any, infos: dict[str, Any]) -> Iterator[Any]:
        for path, meta, found in own_get_many(paths, fs, infos):
            yield path, *exchanged(infos.get(path, {}), meta, found)

    def save_many(items: Iterable[Any], fs: Any) -> None:
        own_save_many(items := list(items), fs)
        for _, found, info in items:
            exchanged(info or {}, None, found)

    state.get, state.get_many, state.save_many = get, get_many, save_many


def being_written(layout: Layout) -> dict[str, int]:
    """The outputs of the stages that DVC is running on this machine, each with DVC's process."""
    import psutil

    try:
        writers = json.loads((layout.root / ".dvc/tmp/rwlock").read_bytes()).get("write", {})
    except (OSError, ValueError):
        return {}

    def is_alive(writer: dict[str, Any]) -> bool:
        try:
            # `python -m dvc` has the module's path in place of those two words.
            arguments = writer["cmd"].rpartition("__main__.py")[2]
            return " ".join(psutil.Process(writer["pid"]).cmdline()).endswith(arguments)
        except psutil.Error:
            return False

    return {path: writer["pid"] for path, writer in writers.items() if is_alive(writer)}


@contextmanager
def _user_errors() -> Iterator[None]:
    from dvc.exceptions import DvcException

    try:
        yield
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


@contextmanager
def _hashed(stage: Stage) -> Iterator[None]:
    """Fill DVC's table of file hashes beforehand, so that large files are not read under the lock.

    DVC asks for each dependency's hash several times in a row, and walks its folder each time.
    Within the block it gets the first answer.
    """
    for entry in stage.dvc.deps:
        entry.get_hash = cache(entry.get_hash)
    try:
        for entry in (*stage.dvc.deps, *stage.dvc.outs):
            if entry.exists:
                entry.get_hash()
        yield
    finally:
        for entry in stage.dvc.deps:
            del entry.get_hash
