"""What the functions that take users' tables share: their arguments, and writing the result."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from diagnostics.runs.csv_files import write_tables
from diagnostics.runs.readers.table_rows import Source
from shadows_core.errors import InputError, nearest
from shadows_core.locations import Url, locate

if TYPE_CHECKING:
    from diagnostics.report.page import Page

Table = str | os.PathLike[str] | pd.DataFrame
Names = str | Sequence[str]


def as_sources(tables: Any) -> list[Source]:
    given = list(tables) if isinstance(tables, list | tuple) else [tables]
    if not given or not all(isinstance(one, str | os.PathLike | pd.DataFrame) for one in given):
        raise InputError("There is no table. Give a path, a DataFrame or a list of them.")
    sources = [one if isinstance(one, pd.DataFrame) else locate(one) for one in given]
    return [one.seen() if isinstance(one, Url) else one for one in sources]


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def check_choice(flag: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f'{flag} is "{value}". Give {" or ".join(choices)}.')


def check_names(flag: str, kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f'{flag}: there is no {kind} "{name}".{nearest(name, known)} '
                f"The {kind}s are {', '.join(known[:100])}."
            )


def publish(
    tables: Mapping[str, pd.DataFrame],
    page: "Page",
    sources: Sequence[Source],
    out: Path | None,
    figure_format: str,
    sections_shown: int,
) -> None:
    """Write the tables, the page and its figures to `out`, and print its first sections."""
    from diagnostics.report import terminal
    from diagnostics.report.publish import publish as publish_page

    if out is not None:
        outputs = {(out / f"{name}.csv").resolve() for name in tables}
        if clash := [one for one in sources if isinstance(one, Path) and one.resolve() in outputs]:
            raise InputError(f"{clash[0]} would be overwritten by a result. Choose another --out.")
        write_tables(tables, out)
        publish_page(page, out, [figure_format])
    if sections_shown:
        terminal.show_sections(page.sections[:sections_shown], out)
