"""The training of eight late conditions and their control, beside that of one run.

    OMP_NUM_THREADS=1 python perf/shared_prefix.py [OVERRIDE...]

Each condition has the window [0.9, 1], so no schedule can do better than 1.8 times one run. Without
sharing it is 9. The figure is the processor time of the whole `train` stage, with its loading,
saving and hashing. All stages run in this process, so imports are paid once, before the clock.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import benchmark_shadows as shadows
from pipeline.config.params import load_study
from pipeline.execution.stage import execute
from pipeline.layout import Layout, Run
from pipeline.stages.resolve import resolve, write_specs

ARMS = "+conditions.late={data:[{op:repeat,times:[2,3,4,5,6,7,8,9]}],window:[0.9,1]}"


def prepare(study: shadows.Study, *overrides: str) -> list[Run]:
    layout = Layout(study.configure(*overrides).root)
    loaded = load_study(layout)
    write_specs(loaded, resolve(loaded))
    for stage in ("pool", "tasks", "overlap"):
        execute(layout, stage, None)
    for run in loaded.runs:
        execute(layout, "corpus", run)
    return loaded.runs


def train(layout: Layout, run: Run) -> float:
    shutil.rmtree(layout.resume(run), ignore_errors=True)
    before = time.process_time()
    execute(layout, "train", run)
    return time.process_time() - before


def files(folder: Path) -> dict[Path, bytes]:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "run.json")
    return {path: path.read_bytes() for path in paths}


def main(overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        study = shadows.Study.create(Path(folder, "study"), blank=True)
        layout = Layout(study.root)
        with layout.entered():
            (control,) = prepare(study, "seeds=[0]", *overrides, "training.steps=2")
            train(layout, control)
            study.configure(reset=True)
            runs = prepare(study, "seeds=[0]", *overrides, ARMS)
            together = sum(train(layout, run) for run in runs)
            shared = files(layout.run(runs[-1]))
            prepare(study, "launcher.share_prefix=false")
            alone = train(layout, runs[-1])
            is_same = files(layout.run(runs[-1])) == shared
    print(f"One run, trained whole: {alone:.1f} s. {len(runs)} runs that share: {together:.1f} s.")
    print(f"Ratio: {together / alone:.2f}. The same bytes either way: {is_same}.")


if __name__ == "__main__":
    main(sys.argv[1:])
