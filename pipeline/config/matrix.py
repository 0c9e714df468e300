"""The table of runs as `dvc.yaml` loops over it."""

from typing import Any

from pipeline.config.run_table import Condition, RunTable
from pipeline.layout import Layout, Run


def matrix_of(table: RunTable) -> dict[str, Any]:
    """`rows.all` has an item for each run, with the folders that its stages depend on."""
    rows = {str(run): _item(one, run) for one in table.reported for run in one.runs}
    return {"rows": {"all": rows}}


def _item(condition: Condition, run: Run) -> dict[str, Any]:
    layout = Layout.relative()
    data = start = layout.pool
    if condition.reads == "examples":
        data, start = layout.instructions, layout.examples
    # DVC wants as many dependencies for each item. A view names its data by their content, so a
    # trunk can take their place.
    if trunk := condition.trunk_here:
        start = layout.run(trunk.run(run.seed))
    folders = {"data": data.as_posix(), "start": start.as_posix()}
    return {"condition": run.condition, "seed": run.seed, **folders}
