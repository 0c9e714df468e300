"""`shadows status`."""

import json
from collections import Counter
from typing import Annotated

import typer

from pipeline.layout import Layout


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Show how many stages are done, running, waiting or failed, and then each one."""
    from pipeline.execution.states import study_states
    from shadows_core.schema import plain

    states = study_states(Layout.enter())
    if as_json:
        typer.echo(json.dumps(plain(states), indent=1))
        return
    counts = Counter(state.state for state in states)
    lines = [", ".join(f"{count} {state}" for state, count in counts.items()), ""]
    width = max(len(state.name) for state in states)
    for state in states:
        notes = [state.detail, state.job and f"job {state.job}", state.log and f"log: {state.log}"]
        line = f"{state.name:{width}}  {state.state:7}  {'  '.join(filter(None, notes))}"
        lines.append(line.rstrip())
    typer.echo("\n".join(lines))
