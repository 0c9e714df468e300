"""Where a study keeps each thing. `dvc.yaml` names the same places."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shadows_core.errors import InputError
from shadows_core.imports import own_packages, user_modules
from shadows_core.pins import STUDY_VARIABLE, working_for

#: In the name of each trial of `shadows tune`, and in no name that a user can give.
TRIAL = ".trial-"


def template_folder() -> Path:
    """What a new study is made from. A wheel carries a copy of the checkout's files."""
    package = Path(__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parent


@dataclass(frozen=True, order=True)
class Run:
    """One condition with one seed."""

    condition: str
    seed: int

    def __str__(self) -> str:
        return f"{self.condition}-{self.seed}"

    @classmethod
    def of_stage(cls, name: str) -> "Run | None":
        """That of a stage such as `train@coverage-0`."""
        condition, _, seed = name.partition("@")[2].rpartition("-")
        return cls(condition, int(seed)) if condition and seed.isdecimal() else None

    @property
    def is_trial(self) -> bool:
        return TRIAL in self.condition

    @property
    def path(self) -> Path:
        return Path(self.condition, f"seed{self.seed}")


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def find(cls) -> "Layout":
        """The study in the working folder or above it."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            if cls(folder).exists:
                return cls(folder)
        raise InputError(f"{here} is not in a study. Go to one, or make one: `shadows init DIR`.")

    @classmethod
    def enter(cls) -> "Layout":
        """Find the study, and work from its folder, where relative paths and user code start."""
        layout = cls.find()
        os.chdir(layout.root)
        os.environ[STUDY_VARIABLE] = str(layout.root)
        sys.path.append(str(layout.root))  # last, so that a user's train.py hides nothing
        return layout

    @contextmanager
    def entered(self) -> Iterator[None]:
        """As `enter`, for the length of a call from a user's program."""
        with own_packages(), user_modules(self.root), working_for(self.root), chdir(self.root):
            yield

    @classmethod
    def relative(cls) -> "Layout":
        """Paths as `dvc.yaml` spells them."""
        return cls(Path())

    @property
    def exists(self) -> bool:
        return self.graph.is_file() and (self.conf / "config.yaml").is_file()

    @property
    def graph(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def lock(self) -> Path:
        return self.root / "dvc.lock"

    @property
    def sweeps(self) -> Path:
        """The evidence of `shadows tune`."""
        return self.root / "sweeps"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.json"

    @property
    def conf(self) -> Path:
        return self.root / "conf"

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def specs(self) -> Path:
        return self.work / "specs"

    @property
    def runtime(self) -> Path:
        """The settings that no stage depends on."""
        return self.specs / "runtime.json"

    @property
    def cache(self) -> Path:
        """Finished pieces of work, under fingerprints, where DVC does not delete them."""
        return self.work / "cache"

    @property
    def states(self) -> Path:
        """Weights with their optimiser's state, for shared prefixes and branches."""
        return self.cache / "states"

    @property
    def jobs(self) -> Path:
        """The job records and logs of `shadows submit`."""
        return self.work / "jobs"

    @property
    def trials(self) -> Path:
        """The outputs of trials, apart from those that the comparison depends on."""
        return self.work / "trials"

    @property
    def explained(self) -> Path:
        """What `shadows explain` found, for the report."""
        return self.work / "explained"

    @property
    def pool(self) -> Path:
        return self.work / "pool"

    @property
    def tasks(self) -> Path:
        return self.work / "tasks"

    @property
    def overlap(self) -> Path:
        return self.work / "overlap"

    @property
    def instructions(self) -> Path:
        return self.work / "instructions"

    @property
    def examples(self) -> Path:
        """The part of `instructions` that training reads."""
        return self.instructions / "examples"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def tables(self) -> Path:
        return self.results / "tables"

    def spec(self, stage: str, run: Run | None = None) -> Path:
        return self.specs / (f"{stage}/{run}.json" if run else f"{stage}.json")

    def view(self, run: Run) -> Path:
        return self._of(run, self.work / "corpora") / "view"

    def proof(self, run: Run) -> Path:
        return self._of(run, self.work / "corpora") / "proof"

    def run(self, run: Run) -> Path:
        return self._of(run, self.root / "runs")

    def resume(self, run: Run) -> Path:
        return self._of(run, self.work / "resume")

    def live(self, run: Run) -> Path:
        return self._of(run, self.work / "live")

    def spectra(self, run: Run) -> Path:
        return self._of(run, self.work / "spectra")

    def scores(self, run: Run) -> Path:
        return self._of(run, self.work / "scores")

    def _of(self, run: Run, folder: Path) -> Path:
        return (self.trials / folder.name if run.is_trial else folder) / run.path
