"""A run's folder: training writes it, and the diagnostics read it."""

from pathlib import Path


def checkpoints_in(run: Path) -> dict[int, Path]:
    """The `step<N>` folders in `run` by their step, in the order of training."""
    numbered = {path.name.removeprefix("step"): path for path in run.glob("step*")}
    return dict(sorted((int(step), path) for step, path in numbered.items() if step.isdecimal()))
