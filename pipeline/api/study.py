"""A study, from Python."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.api.arguments import writable_folder
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.imports import own_packages

if TYPE_CHECKING:
    import pandas as pd

    from diagnostics.explain.result import Explanation
    from pipeline.api.apply import Applied
    from pipeline.api.arguments import Paths
    from pipeline.api.rounds import RunStages

PathLike = str | os.PathLike[str]
EXPLAINED_TOKENS = 5_000_000


class Study:
    """The study in a folder. `say` is given each line of progress."""

    def __init__(self, folder: PathLike = ".", say: Callable[[str], None] = print) -> None:
        self._layout, self._say = Layout(Path(folder).expanduser().resolve()), say
        if not self._layout.exists:
            raise InputError(
                f"{folder} is not a study. Make one with Study.create or `shadows init`."
            )

    def __repr__(self) -> str:
        return f"Study({str(self.root)!r})"

    @classmethod
    def create(
        cls,
        folder: PathLike,
        blank: bool = False,
        corpora: Mapping[str, PathLike] | None = None,
        say: Callable[[str], None] = print,
    ) -> "Study":
        """Make a study: the paper's, a blank one, or a comparison of corpora by name and glob."""
        with own_packages():
            from pipeline.api.create import create

            globs = {name: os.fspath(glob) for name, glob in (corpora or {}).items()}
            return cls(create(Path(folder).expanduser(), blank, globs, say).root, say)

    @property
    def root(self) -> Path:
        return self._layout.root

    @property
    def report(self) -> Path:
        return self._layout.results / "report.html"

    def configure(self, *overrides: str, reset: bool = False) -> "Study":
        """Add Hydra overrides to those in force, as `shadows configure` does."""
        with self._layout.entered():
            from pipeline.api.configure import configure

            configure(self._layout, overrides, reset)
        return self

    def runs(self) -> "pd.DataFrame":
        """The table of runs, with a column for each factor of the grid."""
        with self._layout.entered():
            import pandas as pd

            from pipeline.config.params import load_study

            return pd.DataFrame(
                {
                    "condition": one.name,
                    "seed": seed,
                    "compare_to": one.compare_to,
                    "base": one.base,
                    "reads": one.reads,
                    "start": str(one.start),
                    "steps": one.training.steps,
                    "tokens": one.training.tokens,
                    **{f"grid.{factor}": level for factor, level in one.factors.items()},
                }
                for one in load_study(self._layout).table.reported
                for seed in one.seeds
            )

    def plan(
        self,
        tokens_per_second: float | None = None,
        *,
        local: bool | None = None,
        jobs: int | None = None,
    ) -> "pd.DataFrame":
        """Each stage that would run, and why. `attrs` has the `cost`, `seconds` and `warnings`."""
        with self._layout.entered():
            import pandas as pd

            from pipeline.api.plan import plan
            from pipeline.config.params import load_study

            planned = plan(load_study(self._layout), tokens_per_second, local, jobs)
            rows = [(node.name, node.reason) for node in planned.outdated]
            frame = pd.DataFrame(rows, columns=["stage", "reason"])
            frame.attrs = {"cost": planned.costs, "warnings": planned.warnings}
            frame.attrs["seconds"] = planned.seconds
            return frame

    def run(
        self, jobs: int | None = None, targets: Sequence[str] = (), *, slurm: bool = False
    ) -> "Study":
        """Run the outdated stages, or only `targets`: here, `jobs` at a time, or on Slurm."""
        with self._layout.entered():
            from pipeline.config.params import load_study

            self._runner(not slurm, jobs, self._say)(load_study(self._layout), targets)
        return self

    def tune(
        self,
        key: str | Sequence[str] = (),
        values: Sequence[Any] = (),
        seeds: int = 1,
        jobs: int | None = None,
        *,
        confirm: int = 4,
        slurm: bool = False,
    ) -> Any:
        """Find and store the baseline's best values of training keys, and give the first key's.

        By default the keys are the learning rate and the warm-up.
        """
        with self._layout.entered():
            from pipeline.api.tune import tune
            from pipeline.execution.rounds import in_rounds

            keys, run = [key] if isinstance(key, str) else key, self._runner(not slurm, jobs)
            with in_rounds(self._layout, "tune"):
                chosen = tune(self._layout, keys, values, seeds, confirm, run, self._say)
            return next(iter(chosen.values()))

    def decide(self, budget: str, local: bool = True, jobs: int | None = None) -> "Study":
        """Add seeds where a verdict is open, for at most `budget`: "40runs", "30m" or "12h"."""
        with self._layout.entered():
            from pipeline.api.decide import decide
            from pipeline.execution.rounds import in_rounds

            with in_rounds(self._layout, "decide"):
                decide(self._layout, budget, self._runner(local, jobs), self._say, local, jobs)
        return self

    def explain(
        self,
        condition: str,
        out: PathLike | None = None,
        *,
        control: str | None = None,
        step: int | None = None,
        tokens: int = EXPLAINED_TOKENS,
        confirm: bool = False,
    ) -> "Explanation":
        """Where on held-out text an effect lies, and which training text is the likely cause."""
        folder = None if out is None else writable_folder(os.fspath(out)).absolute()
        with self._layout.entered():
            from pipeline.api.explain import explain

            arguments = (condition, folder, control, step, tokens, confirm)
            return explain(self._layout, *arguments, self._say)

    def _runner(
        self, local: bool, jobs: int | None, say: Callable[[str], None] = lambda _: None
    ) -> "RunStages":
        from pipeline.execution.executor import run_stages

        if jobs and not local:
            raise InputError("-j is for runs on this machine; Slurm decides how many jobs run.")
        return partial(run_stages, local=local, jobs=jobs, say=say)

    def apply(self, condition: str, sources: "Paths" = (), **options: Any) -> "Applied":
        """Do to a whole corpus what a condition did to the sample. See `shadows.apply`."""
        with own_packages():
            from pipeline.api.apply import apply

            return apply(condition, sources, study=self.root, say=self._say, **options)

    def table(self, name: str) -> "pd.DataFrame":
        """A table of `results/tables`, with a warning if the study has changed since."""
        with self._layout.entered():
            from diagnostics.runs.csv_files import read_csv
            from pipeline.api.results import table_path, why_stale

            path = table_path(self._layout, name)
            if stale := why_stale(self._layout):
                warnings.warn(stale, stacklevel=2)
            return read_csv(path)

    def summary(self, full: bool = False) -> None:
        """Print the findings. `full` adds the tables by checkpoint."""
        with self._layout.entered():
            from pipeline.api.results import summarise

            summarise(self._layout, full)
