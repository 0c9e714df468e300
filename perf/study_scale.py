"""How the commands scale from the default study to 20 conditions and 5 seeds.

    python perf/study_scale.py [FINISHED_SMOKE_STUDY]

Both studies are timed before anything has run and when all is done. To be done in minutes, one
real smoke run is linked into the place of every other, and `dvc commit` records them: DVC and
`shadows` then see as many stages and files as a real study of that size has. Nothing reads the
results.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from pipeline.layout import Layout, Run
from shadows_core.atomic import link_or_copy

COMMANDS = (("plan",), ("status",), ("submit", "--dry-run"))

# Python's audit hook sees every file that DVC opens.
WATCHED_REPRO = """
import json, sys
from dvc.cli import main
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
assert main(["repro", "--quiet"]) == 0
print(json.dumps([path for path in opened if path.endswith((".safetensors", ".npy", ".bin"))]))
"""


def run(root: Path, *command: str) -> str:
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds(root: Path) -> list[float]:
    times = []
    for command in COMMANDS:
        start = time.perf_counter()
        run(root, "shadows", *command)
        times.append(time.perf_counter() - start)
    return times


def params(root: Path) -> dict:
    return yaml.safe_load((root / "params.yaml").read_text())


def conditions(root: Path) -> set[str]:
    return {row["condition"] for row in params(root)["matrix"]["rows"]["all"].values()}


def finish_like(root: Path, real: Path) -> None:
    layout, source, model = Layout(root), Layout(real), Run("coverage", 0)
    run(root, "shadows", "stage", "resolve")
    for shared in ("work/pool", "work/tasks", "work/overlap", "work/instructions", "results"):
        link_or_copy(real / shared, root / shared)
    for name in conditions(root):
        for seed in params(root)["seeds"]:
            for place in ("view", "proof", "run", "live", "spectra", "scores"):
                link_or_copy(getattr(source, place)(model), getattr(layout, place)(Run(name, seed)))
    run(root, "dvc", "commit", "--force", "--quiet")


def main(scratch: Path) -> None:
    real, default, large = (scratch / name for name in ("real", "default", "large"))
    for root in (real, default, large):
        run(scratch, "shadows", "init", str(root))
    if len(sys.argv) > 1:
        real = Path(sys.argv[1])
    else:
        run(real, "shadows", "configure", "preset=smoke")
        run(real, "dvc", "repro", "--quiet")
    run(default, "shadows", "configure", "preset=smoke", "seeds=[0,1,2]")
    missing = 20 - len(conditions(default))
    more = [f"+conditions.r{n}={{data:[{{op:repeat,times:{n + 2}}}]}}" for n in range(missing)]
    run(large, "shadows", "configure", "preset=smoke", "seeds=[0,1,2,3,4]", *more)

    for state in ("nothing run", "all done"):
        if state == "all done":
            finish_like(default, real)
            finish_like(large, real)
        for command, small, big in zip(COMMANDS, seconds(default), seconds(large), strict=True):
            print(f"{state:12}{' '.join(command):17}{small:6.1f} s{big:6.1f} s{big / small:6.1f}x")
    start = time.perf_counter()
    opened = json.loads(run(large, sys.executable, "-P", "-c", WATCHED_REPRO).splitlines()[-1])
    print(f"dvc repro, nothing to do: {time.perf_counter() - start:.1f} s")
    print(f"token and weight files that it opened: {len(opened)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
