"""A page as files: one of HTML that needs no network, and its tables and figures for a paper."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from platformdirs import user_cache_path

from diagnostics.report import renderer
from diagnostics.report.marks import pieces_of
from diagnostics.report.page import Figure, Page, Table
from diagnostics.report.paper_tables import latex_table, markdown_table, markdown_text
from diagnostics.report.renderer import RenderError
from diagnostics.report.vega import first_view, packed, specification
from diagnostics.report.wording import defined_once
from diagnostics.runs.csv_files import write_frame
from shadows_core.atomic import atomic_file
from shadows_core.schema import plain

_ASSETS = Path(__file__).parent / "assets"


def publish(page: Page, folder: Path, figure_formats: Sequence[str] | None) -> None:
    """Write `report.html` and then, unless `figure_formats` is None, `paper/` and `figures/`.

    Figures come last, and one that cannot be exported costs nothing but its own file.
    """
    write_page(page, folder / "report.html")
    if figure_formats is not None:
        _export_tables(page, folder / "paper")
        _export_figures(page, folder / "figures", figure_formats)


def write_page(page: Page, path: Path) -> None:
    figures = [block for block in page.blocks() if isinstance(block, Figure)]
    vega = undrawn = ""
    try:
        vega = _charting_library()
    except PackageNotFoundError:
        undrawn = "The page has its text and tables but no figures: pip install vl-convert-python."
    except RenderError as error:
        undrawn = (
            f"The page has its text and tables but no figures, because {error}. Its charting "
            "library is built once and kept in your cache folder: write any page where the "
            "renderer can run, such as on a compute node, and later ones have their figures."
        )
    if undrawn:
        figures = []
        _warn(undrawn)
    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["pieces"] = pieces_of
    environment.filters["defined_once"] = defined_once
    html = environment.get_template("page.html").render(
        page=page,
        sections=[(section, blocks) for section in page.sections if (blocks := section.shown())],
        figures=_embedded(figures),
        vega=Markup(vega),
        undrawn=undrawn,
    )
    _write(path, html.encode())


def _charting_library() -> str:
    kept = user_cache_path("benchmark-shadows") / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError, ValueError):
        if script := kept.read_text(encoding="utf-8"):
            return script
    script = renderer.library()
    with suppress(OSError):
        _write(kept, script.encode())
    return script


def _embedded(figures: list[Figure]) -> Markup:
    tables = {id(figure.data): figure.data for figure in figures}
    content: dict[str, Any] = {
        "tables": [packed(table) for table in tables.values()],
        "figures": [
            {
                "name": figure.name,
                "title": figure.title,
                "table": list(tables).index(id(figure.data)),
                "where": plain(figure.where),
                "selectors": plain(figure.selectors),
                "spec": specification(figure),
            }
            for figure in figures
        ],
    }
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    # Only "<" can end or confuse a script element, and JSON has another spelling for it.
    return Markup(text.replace("<", "\\u003c"))


def _export_tables(page: Page, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for table in page.exported():
        if isinstance(table, Table):
            # A spreadsheet reads a number only with the ASCII minus sign.
            rows = [[str(cell).replace("−", "-") for cell in row] for row in table.rows]
            write_frame(
                pd.DataFrame(rows, columns=list(table.header)), folder / f"{table.name}.csv"
            )
            _write(folder / f"{table.name}.md", markdown_table(table).encode())
            _write(folder / f"{table.name}.tex", latex_table(table).encode())


def _export_figures(page: Page, folder: Path, formats: Sequence[str]) -> None:
    """Write each figure as the page first shows it, and `captions.md`."""
    captions, drawings = ["# Figures\n"], dict[Path, tuple[str, str]]()
    for figure in page.exported():
        if isinstance(figure, Figure) and formats:
            spec, shown = first_view(figure)
            drawings |= {folder / f"{figure.name}.{kind}": (spec, kind) for kind in formats}
            words = f"{figure.title}. {figure.caption}" + "".join(f" {one}." for one in shown)
            captions.append(f"`{figure.name}`: {markdown_text(words)}\n")
    for path in drawings:  # those of an earlier page would pass for this one's
        path.unlink(missing_ok=True)
    failed: dict[str, list[str]] = {}
    for path, content in zip(drawings, renderer.render(list(drawings.values())), strict=True):
        if isinstance(content, RenderError):
            failed.setdefault(str(content), []).append(path.name)
        else:
            _write(path, content)
    for cause, names in failed.items():
        which = ", ".join(names) if len(names) < len(drawings) else "The figures"
        message = f"{which} could not be exported, because {cause}."
        captions.append(f"{markdown_text(message)}\n")
        _warn(f"{message} The results are not affected, and a figure on the page has Save buttons.")
    _write(folder / "captions.md", "\n".join(captions).encode())


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path) as scratch:
        scratch.write_bytes(content)
