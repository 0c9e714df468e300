"""Instruction data to tokens and to frozen benchmarks, once a study."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_interventions.config import TOKENIZER_FILES
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.sources import Reader
from data_interventions.sources.files import Files
from pipeline.stages.instructions.summary import Count, Summary, benchmark_folder
from shadows_core.atomic import atomic_folder
from shadows_core.errors import InputError
from shadows_core.hub import model_folder
from shadows_core.inputs import Input

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Layout
    from pipeline.stages.job import Job

_SAMPLE_TOKENS = 100_000


@dataclass(frozen=True)
class ReleasedTokenizer:
    """The model whose tokenizer takes the place of the pool's."""

    name: str
    revision: str | None
    #: Of its files, if it is a folder.
    files: str


@dataclass(frozen=True)
class Spec:
    #: None in a study with no fine-tuning runs.
    config: InstructionsConfig | None = None
    #: Of the files that it names.
    files: str = ""
    released: ReleasedTokenizer | None = None
    #: An image's side and its number of tokens.
    image_shape: tuple[int, int] | None = None
    kept_overlap: tuple[str, ...] = ()


def specify(study: "Study") -> Spec:
    if not study.fine_tunes:
        return Spec()
    config, tuning, files = study.instructions, study.tuning, _files(study.layout)
    vision, released = tuning.vision, None
    if config.generator == "digits" and not vision.enabled:
        raise InputError("instructions: the digits are images. Set tuning.vision.enabled=true.")
    shape = (vision.image_size, vision.tokens_an_image) if vision.enabled else None
    if name := tuning.pretrained:
        released = ReleasedTokenizer(
            name, tuning.revision, files.model_fingerprint(name, TOKENIZER_FILES)
        )
    content = _content(study, Reader(config, files, shape[0] if shape else None))
    return Spec(config, content, released, shape, tuple(sorted(study.decontamination.keep)))


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    files = _files(layout)
    if spec.config:
        reader = Reader(spec.config, files, spec.image_shape[0] if spec.image_shape else None)
        yield Input("The instruction data", spec.files, reader.fingerprint())
    if released := spec.released:
        now = files.model_fingerprint(released.name, TOKENIZER_FILES)
        yield Input("The tokenizer of tuning.pretrained", released.files, now)


def _content(study: "Study", reader: Reader) -> str:
    """Each fine-tuning run asks, and there may be a million images to look at."""
    if "instructions" not in study.memo:
        study.memo["instructions"] = reader.fingerprint()
    return study.memo["instructions"]


def _files(layout: "Layout") -> Files:
    return Files(layout.root, layout.cache / "instructions")


def fetch(spec: Spec, layout: "Layout") -> None:
    if spec.released:
        model_folder(_files(layout).model(spec.released.name), spec.released.revision)
    if spec.config:
        Reader(spec.config, _files(layout)).fetch()


def execute(spec: Spec, job: "Job") -> None:
    with atomic_folder(job.layout.instructions) as out:
        summary = _build(spec, spec.config, job.layout, out) if spec.config else Summary()
        summary.write(out)
    for count in summary.counts:
        fate = count.reason if count.reason == "kept" else f"left out ({count.reason})"
        print(f"{count.split}: {count.examples:,} examples {fate}")


def _build(spec: Spec, config: InstructionsConfig, layout: "Layout", out: Path) -> Summary:
    from data_interventions.instructions.build import build_instructions
    from data_interventions.instructions.encoding import Encoder
    from data_interventions.overlap import Overlap
    from pipeline.stages.instructions.benchmarks import freeze_benchmark

    examples, shape = out / layout.examples.name, spec.image_shape
    _write_tokenizer(spec, layout, examples / "tokenizer")
    encoder = Encoder(examples / "tokenizer", config.template, shape[1] if shape else 0)
    built = build_instructions(
        config,
        _files(layout),
        encoder,
        examples,
        text=_pool_text(layout.pool) if config.generator == "words" else "",
        image_shape=shape,
        find_overlap=Overlap(layout.overlap).in_texts,
        kept_overlap=spec.kept_overlap,
    )
    for benchmark in built.benchmarks:
        if (layout.tasks / benchmark.name).exists():
            raise InputError(
                f"benchmarks.{benchmark.name} has the name of a benchmark that is made from the "
                "instruction data. Rename it."
            )
        freeze_benchmark(benchmark, config, encoder, benchmark_folder(out, benchmark.name))
    return Summary(
        categories={benchmark.name: benchmark.category for benchmark in built.benchmarks},
        counts=tuple(Count(split, reason, n) for (split, reason), n in built.counts.items()),
        overlapping=built.overlapping,
    )


def _write_tokenizer(spec: Spec, layout: "Layout", folder: Path) -> None:
    from data_interventions.instructions.encoding import write_tokenizer
    from data_interventions.pool.tokenizer import copy_tokenizer

    with tempfile.TemporaryDirectory() as scratch:
        source = layout.pool / "tokenizer"
        if released := spec.released:
            source = Path(scratch)
            model = _files(layout).model(released.name)
            copy_tokenizer(model, released.revision, source, "tuning.pretrained")
        write_tokenizer(source, folder, with_images=spec.image_shape is not None)


def _pool_text(folder: Path) -> str:
    from data_interventions.pool.store import Pool
    from data_interventions.pool.tokenizer import load_tokenizer

    tokens, _ = Pool(folder).shard(0)
    return str(load_tokenizer(folder / "tokenizer")[0].decode(tokens[:_SAMPLE_TOKENS].tolist()))
