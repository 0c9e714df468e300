"""`shadows corpus`."""

import json
import re
import signal
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from shadows_core.errors import InputError, nearest, note
from shadows_core.locations import Location, local_path

if TYPE_CHECKING:
    from data_interventions.corpus import Corpus

app = typer.Typer(
    help="Describe or de-duplicate text files; read or export what a run trains on.",
    no_args_is_help=True,
)

FileNames = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Files, folders, globs or URLs.")
]
TextField = Annotated[
    str | None, typer.Option(help="The field with the text; detected if left out.")
]
FileEncoding = Annotated[
    str | None, typer.Option(help="Of files that are not UTF-8 and have no mark, such as cp1250.")
]
SkipBadRows = Annotated[bool, typer.Option("--skip-bad-rows", help="Count and skip broken rows.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Condition = Annotated[str, typer.Argument(help="A condition of the study in this folder.")]
Seed = Annotated[int | None, typer.Option(help="The run's seed; by default the lowest.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ENTRIES_SHOWN = 20
#: Below this, starting more processes takes longer than they save.
_PARALLEL_BYTES = 20e6


@app.command()
def stats(
    files: FileNames,
    as_json: AsJson = False,
    text_field: TextField = None,
    domain_field: Annotated[str | None, typer.Option(help="A field, _file or _folder.")] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="A folder or Hub name. Counts its tokens instead of words.")
    ] = None,
    encoding: FileEncoding = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Describe text files: size, duplicates, variety and domains."""
    from tempfile import TemporaryDirectory

    from data_interventions.config import Source
    from data_interventions.describe import describe
    from data_interventions.pool.tokenizer import copy_tokenizer

    paths = _find(files)
    source = Source(
        text_field=text_field,
        domain_field=domain_field,
        skip_bad_rows=skip_bad_rows,
        encoding=encoding,
    )
    with TemporaryDirectory() as folder:
        if tokenizer:
            copy_tokenizer(tokenizer, None, Path(folder), "--tokenizer")
        _print(describe(paths, source, Path(folder) if tokenizer else None), as_json)


@app.command()
def dedup(
    files: FileNames,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write; may end in .gz.")],
    method: Annotated[
        Literal["near", "exact", "field"] | None,
        typer.Option(help="By default near, which removes exact copies too."),
    ] = None,
    field: Annotated[str | None, typer.Option(help="Compare this field, not the text.")] = None,
    missing: Annotated[
        Literal["keep", "drop"] | None, typer.Option(help="What to do with records that lack it.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Jaccard similarity of near duplicates; by default 0.8.")
    ] = None,
    ngram: Annotated[
        int | None, typer.Option(help="Words in the n-grams that are compared; by default 5.")
    ] = None,
    fraction: Annotated[float, typer.Option(help="The part of the duplicates to remove.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Chooses that part.")] = 0,
    text_field: TextField = None,
    encoding: FileEncoding = None,
    skip_bad_rows: SkipBadRows = False,
    as_json: AsJson = False,
) -> None:
    """Remove exact and near duplicates. The first of each group stays, with all its fields."""
    from data_interventions.config import Source
    from data_interventions.deduplicate import deduplicate
    from data_interventions.operations.dedup import Dedup
    from data_interventions.workers import Processes
    from pipeline.execution.lifetime import handling
    from shadows_core.process import usable_cores

    method = method or ("field" if field else "near")
    settings = Dedup(method, field, fraction, threshold, ngram, missing)
    out, paths = local_path(out, "--out"), _find(files)
    source = Source(text_field=text_field, skip_bad_rows=skip_bad_rows, encoding=encoding)
    is_large = sum(path.stat().st_size for path in paths) > _PARALLEL_BYTES
    executor = Processes(usable_cores() if is_large else 1)
    with handling([signal.SIGTERM], _unwind):
        _print(deduplicate(paths, out, settings, source, seed, executor), as_json)


def _unwind(number: int, _: object) -> None:
    """Exit without waiting for workers, and so that scratch files are deleted on the way."""
    from multiprocessing import active_children

    for worker in active_children():
        worker.terminate()
    sys.exit(128 + number)


@app.command()
def show(
    condition: Condition,
    step: Annotated[
        int | None, typer.Option(help="As in batches.csv; by default the first.")
    ] = None,
    seed: Seed = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON list.")] = False,
) -> None:
    """Print the text that a run sees at a step."""
    from data_interventions.corpus.export import step_texts

    corpus, _ = _open(condition, seed)
    step = corpus.shape.first_step if step is None else step
    texts = step_texts(corpus, step - corpus.shape.first_step)
    if as_json:
        print(json.dumps(texts))
        return
    for row, text in enumerate(texts):
        print(f"--- step {step}, sequence {row} ---\n{_printable(text)}\n")


@app.command()
def export(
    condition: Condition,
    out: Annotated[Path, typer.Option(help="The file; for megatron, OUT.bin and OUT.idx.")],
    seed: Seed = None,
    format: Annotated[
        Literal["jsonl", "parquet", "npy", "megatron", "olmo", "ids"] | None,
        typer.Option(help="By default, what OUT ends in."),
    ] = None,
    token_ids: Annotated[
        bool, typer.Option("--token-ids", help="In JSON Lines or Parquet, write sequences of ids.")
    ] = False,
) -> None:
    """Write a run's corpus in training order, for another trainer."""
    from data_interventions.corpus.export import export_corpus
    from pipeline.layout import Layout
    from pipeline.stages.pool import with_todays_attributes
    from pipeline.stages.shards import execution_context

    (corpus, proof), layout = _open(condition, seed, strict=True), Layout.find()
    cache, joined = execution_context(layout).cache, partial(with_todays_attributes, layout)
    path = local_path(out, "--out")
    written = export_corpus(corpus, path, token_ids, format, cache, proof, joined)
    print(f"Wrote {corpus.shape.tokens:,} tokens to {', '.join(map(str, written))}.")
    if written[-1].suffix == ".settings":
        print(written[-1].read_text(errors="replace"), end="")


def _find(patterns: list[str]) -> list[Location]:
    from data_interventions.sources.files import Files

    # A file named twice is read twice, as any other command would.
    return [path for pattern in patterns for path in Files(Path()).find([pattern], "FILE")]


def _open(condition: str, seed: int | None, strict: bool = False) -> tuple["Corpus", Path]:
    """The corpus, and its proof.json. If it is out of date, `strict` refuses it."""
    from data_interventions.corpus import open_corpus
    from pipeline.api.results import why_corpus_is_stale
    from pipeline.layout import Layout, Run

    layout = Layout.find()
    views = (layout.work / "corpora").glob("*/seed*/view/view.json")
    runs = sorted(Run(view.parts[-4], int(view.parts[-3].removeprefix("seed"))) for view in views)
    for run in runs:
        if run.condition == condition and seed in (None, run.seed):
            if (prompts := layout.proof(run) / "prompts.csv").exists():
                raise InputError(
                    f"{condition} is a follow-up, which reads examples and no documents. Give a "
                    f"condition of pretraining, or see its most repeated prompts in {prompts}."
                )
            if stale := why_corpus_is_stale(layout, run):
                if strict:
                    raise InputError(stale)
                note(stale)
            return open_corpus(layout.view(run), layout.pool), layout.proof(run) / "proof.json"
    names = {run.condition for run in runs}
    hint = f" and seed {seed}." if condition in names else f".{nearest(condition, names)}"
    raise InputError(
        f'No corpus is built for the condition "{condition}"{hint} '
        f"Built so far: {', '.join(map(str, runs)) or 'none'}. Run `dvc repro corpus`."
    )


def _print(values: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(values, indent=1))
        return
    for name, value in values.items():
        if isinstance(value, Mapping):
            print(name)
            for key, item in sorted(value.items(), key=lambda entry: -entry[1])[:_ENTRIES_SHOWN]:
                print(f"  {_printable(key) or '(none)':<20}{_number(item):>14}")
        else:
            print(f"{name:<22}{_number(value):>14}")


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value or "")


def _printable(text: str) -> str:
    """Text from the web can hold a terminal's control codes."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
