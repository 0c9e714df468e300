"""`shadows.detect`: whether a model's gain is a leak, a matter of wording, or paid for."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from data_interventions.sources import builtin
from diagnostics.benchmarks.api import open_models
from diagnostics.benchmarks.arguments import benchmarks_from
from diagnostics.benchmarks.evaluation import Evaluator
from diagnostics.benchmarks.preparation import source_fingerprint
from diagnostics.detect import inputs
from diagnostics.detect.detection import Teacher, check_teacher, split_gain
from diagnostics.report.detect_page import detect_page
from diagnostics.report.inspect.view import short_names
from diagnostics.report.page import Text
from diagnostics.weights.inspection import Inspection, inspect_models
from diagnostics.weights.tensors import Checkpoint
from pipeline.api.arguments import Paths, as_texts, writable_folder
from pipeline.api.tables import publish
from shadows_core.errors import InputError
from shadows_core.models.gpus import has_gpus
from shadows_core.progress import progress

_DEFAULT_TEXT = "the State of the Union addresses since 1990"
_PARAPHRASE = (
    "Rewrite this question in other words. Keep its meaning and every number, and do not answer "
    "it. Reply with the rewritten question alone.\n\n{text}"
)
_TEACHER_BATCH = 16


@dataclass(frozen=True, repr=False)
class Detection:
    """The tables of `shadows detect`."""

    #: The first sentence of the page, for each benchmark.
    summary: str
    shadow: pd.DataFrame
    forms: pd.DataFrame
    items: pd.DataFrame
    paraphrases: pd.DataFrame
    warnings: list[str]
    #: None without `spectra`, or where the weights could not be analysed.
    inspection: Inspection | None

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.shadow.drop(columns=['found', 'reason'])!r}"


def detect(
    model: str | Path,
    against: str | Path,
    benchmark: Paths,
    reference: Paths | None = None,
    text: str | Path | None = None,
    *,
    out: str | Path | None = None,
    teacher: str | Path | None = None,
    limit: int | None = None,
    passages: int | None = None,
    settings: Mapping[str, Any] | Sequence[str] = (),
    spectra: bool = True,
    batch_size: int | None = None,
    device: str | None = None,
    show: bool = False,
) -> Detection:
    """Split the gain of `model` over `against` into `gain`, `leak`, `wording` and `breadth`.

    A model is a checkpoint's folder, a run's folder for its last checkpoint, or a Hub name. The
    references belong to the benchmarks in their order. The keywords are the options of `shadows
    detect`, and `show` prints progress and the findings. Nothing is kept unless `out` is given.
    """
    sources, references = as_texts(benchmark), as_texts(reference or ())
    if not sources or len(references) > len(sources):
        raise InputError("Give at least one --benchmark, and at most one --reference for each.")
    for flag, value in {"--batch-size": batch_size, "--passages": passages}.items():
        if value is not None and value < 1:
            raise InputError(f"{flag} is {value}. Give 1 or more.")
    configs = benchmarks_from(sources, {} if limit is None else {"limit": limit}, settings)
    for config in configs.values():
        source_fingerprint(config, Path())  # a misspelt name fails before anything is downloaded
    first, folder = next(iter(configs.values())), None if out is None else writable_folder(out)
    documents = inputs.read_documents(str(text), first.encoding) if text else _default_text()
    named = [_last_checkpoint(one) for one in (model, against)]
    names, (ours, theirs) = _names([name for name, _ in named]), (one for _, one in named)
    size = max(sum(math.prod(t.shape) for t in one.tensors.values()) for one in (ours, theirs))
    budget = inputs.affordable_bytes(size, device or ("cuda" if has_gpus() else "cpu"))
    say: Callable[[str], object] = print if show else lambda _: None

    with tempfile.TemporaryDirectory(prefix="shadows-detect-") as scratch:
        folders = {name: Path(scratch, str(at)) for at, name in enumerate(configs)}
        samples = {
            name: inputs.read_sample(configs[name], given, folders[name], budget)
            for name, given in zip_longest(configs, references, fillvalue="")
        }
        general = inputs.general_text(documents, first, budget, passages)
        writer = None
        if teacher:
            check_teacher(list(samples.values()))
            checkpoint = _last_checkpoint(teacher)[1]
            writer = Teacher(partial(_paraphrases, checkpoint, first.precision), checkpoint)
        cache = (folder or Path(scratch)) / ".cache"
        scoring = partial(Evaluator, cache=cache, device=device, batch_size=batch_size)
        tables, warnings = split_gain(ours, theirs, samples, general, folders, scoring, writer, say)
        weights = {names[name]: one.origin for name, one in reversed(named)}
        try:
            base = names[named[1][0]]
            options: dict[str, Any] = {"cache": cache / "weights", "device": device or "auto"}
            inspection = inspect_models(weights, base, **options) if spectra else None
        except InputError as error:
            inspection = None
            warnings.append(f"The spectra are left out, and `shadows inspect` says why: {error}")

    scored = list(_described(samples, tables))
    scored.append(
        f"General text: {len(general.items):,} passages of {text or _DEFAULT_TEXT}, sampled with "
        f"seed {first.seed}."
    )
    page = detect_page(names[named[0][0]], base, tables, scored, warnings, inspection)
    if folder and inspection:
        inspection.write(folder / "spectra")
    read = [Path(one) for one in (*sources, *references, *filter(None, [text, first.train]))]
    publish(tables, page, read, folder, "svg", int(show))
    leads = (block for block in page.sections[0].blocks if isinstance(block, Text))
    summary = " ".join(block.text for block in leads if block.tone and not block.lead)
    return Detection(summary, **tables, warnings=warnings, inspection=inspection)


def _last_checkpoint(model: str | Path) -> tuple[str, Checkpoint]:
    return list(open_models([model]).items())[-1]


def _names(models: Sequence[str]) -> dict[str, str]:
    """Short ones. A step alone does not say of which run it is."""
    return {
        name: "/".join(Path(name).parts[-3:]) if re.fullmatch(r"step\d+", short) else short
        for name, short in short_names(models).items()
    }


def _default_text() -> list[str]:
    files = (path for path in builtin.sotu_files() if int(path.name[:4]) >= 1990)
    return [path.read_text(encoding="utf-8") for path in files]


def _paraphrases(teacher: Checkpoint, precision: str, texts: Sequence[str]) -> list[str]:
    from data_interventions.text.teacher import load_teacher

    writer, written = load_teacher(teacher.origin, None, precision), {}
    waiting = sorted(set(texts), key=lambda text: (len(text), text))
    with progress("Paraphrasing", len(waiting)) as advance:
        for at in range(0, len(waiting), _TEACHER_BATCH):
            batch = waiting[at : at + _TEACHER_BATCH]
            for text, one in zip(batch, writer.answer(batch, _PARAPHRASE, 2, 0, 0), strict=True):
                written[text] = "" if one.flaw else one.text.strip('"')
            advance(len(batch))
    load_teacher.cache_clear()  # its memory is needed for the two models
    return [written[text] for text in texts]


def _described(
    samples: Mapping[str, inputs.Sample], tables: Mapping[str, pd.DataFrame]
) -> Iterator[str]:
    for name, sample in samples.items():
        said = f"{name}: all {sample.items:,} items."
        if len(sample.scored) < sample.items:
            how = f"sampled with seed {sample.config.seed}"
            said = f"{name}: {len(sample.scored):,} of {sample.items:,} items, {how}."
        items, written = tables["items"], tables["paraphrases"]
        items, written = items[items["benchmark"] == name], written[written["benchmark"] == name]
        if sample.reference_name:
            count = (items["group"] == "reference").sum()
            said += f" Reference: {count:,} items of {sample.reference_name}."
        if len(written):
            said += f" Paraphrases: {(written['dropped'] == '').sum():,} kept of {len(written):,}."
        yield said
