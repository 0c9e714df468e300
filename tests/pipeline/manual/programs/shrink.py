"""Make the study here a toy before it trains. Its page's own settings have passed `configure`.

The argument is a file with the page's commands: a shipped condition that they do not name goes.
"""

import re
import subprocess
import sys
from pathlib import Path

import yaml

STEPS, MOST_STEPS, MIXTURES = 12, 36, 8
SHIPPED = ("aligned", "frequency", "lr_control", "placebo", "repetition", "scrambled")


def overrides(params, commands):
    if params["preset"] != "smoke":
        yield "preset=smoke"
    for key, settings in (("training", params), ("tuning.training", params["tuning"])):
        if settings["training"]["steps"] > MOST_STEPS:
            yield f"{key}.steps={STEPS}"
    if params["comparison"]["figure_formats"] == ["svg"]:
        yield "comparison.figure_formats=[]"
    if (params.get("mixtures") or {}).get("count", 0) > MIXTURES:
        yield f"mixtures.count={MIXTURES}"
    if len(params["seeds"]) > 1 and "--seeds" not in commands:
        yield f"seeds={params['seeds'][:1]}"
    for name, condition in params["conditions"].items():
        if name in SHIPPED and not re.search(rf"\b{name}\b", commands):
            yield f"~conditions.{name}"
        elif len(condition.get("seeds") or ()) > 1:
            yield f"conditions.{name}.seeds={condition['seeds'][:1]}"
    if "instructions" not in commands:
        yield from (f"~follow_ups.{name}" for name in params.get("follow_ups") or ())
    for factor, grid in (params.get("grid") or {}).items():
        for name, level in grid.get("levels", {}).items():
            if (steps := level.get("training", {}).get("steps", 0)) > MOST_STEPS:
                yield f"grid.{factor}.levels.{name}.training.steps={min(steps // 13, MOST_STEPS)}"


if __name__ == "__main__":
    params = yaml.safe_load(Path("params.yaml").read_text())
    if changes := list(overrides(params, Path(sys.argv[1]).read_text())):
        sys.exit(subprocess.run(["shadows", "configure", *changes]).returncode)
