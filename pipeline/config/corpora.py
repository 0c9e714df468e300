"""The overrides that turn a blank study into a comparison of whole corpora."""

import glob
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.config.runs.conditions import check_name
from shadows_core.errors import InputError
from shadows_core.locations import Url, locate
from shadows_core.process import usable_cores
from train.config import ModelConfig
from train.cost import model_size

if TYPE_CHECKING:
    from data_interventions.pool.survey import Survey

_SEEDS, _VOCABULARY, _LENGTH, _ROWS = 3, 2048, 128, 8
#: Layers and width.
_MODELS = ((2, 64), (4, 128), (6, 256), (8, 512))
#: A larger model is taken only if it gets so many tokens a parameter.
_TOKENS_A_PARAMETER = 10
#: For training all runs. Start-up, scoring and the report take as long again.
_SECONDS = 90
#: What the smallest model reaches on a core, and a cautious guess for a GPU.
_CORE_FLOPS, _GPU_FLOPS = 5e10, 2e12
_FEWEST_STEPS, _FEWEST_IF_TEXT_ALLOWS, _MOST_STEPS = 10, 300, 2000
_MOST_BYTES_A_TOKEN = 10
#: Hydra reads these as values, not as names.
_RESERVED = ("null", "true", "false", "inf", "nan")


@dataclass(frozen=True)
class Size:
    model: ModelConfig
    steps: int
    batch_size: int


def parse_corpora(arguments: Iterable[str]) -> dict[str, str]:
    corpora = {}
    for argument in arguments:
        name, _, pattern = argument.partition("=")
        if not pattern:
            raise InputError(f"--corpus {argument} should be NAME=GLOB, such as 'web=web/*.jsonl'.")
        if name in corpora:
            raise InputError(f'--corpus has "{name}" twice. Give each corpus one glob or folder.')
        corpora[name] = pattern
    return corpora


def comparison_overrides(corpora: Mapping[str, str], root: Path) -> list[str]:
    """The first corpus is the control. Globs start at the working directory, not at `root`."""
    from data_interventions.config import Source
    from data_interventions.pool.survey import survey
    from data_interventions.sources.files import Files

    _check_names(list(corpora))
    patterns = {name: _absolute(pattern) for name, pattern in corpora.items()}
    # A broken row is left to the study's first stage, when the setting that skips it can be given.
    sources = {
        f"source.mix.{name}": Source(paths=(pattern,), skip_bad_rows=True)
        for name, pattern in patterns.items()
    }
    flops = _flops_a_run(_SEEDS * len(corpora))
    # Reading stops where the machine could not train on more.
    most = size_for(math.inf, flops)
    enough = _MOST_BYTES_A_TOKEN * most.steps * most.batch_size * _LENGTH
    surveys = survey(sources, Files(root), enough, _VOCABULARY)
    key, smallest = min(surveys.items(), key=lambda entry: entry[1].tokens)
    _check_size(key.removeprefix("source.mix."), smallest)
    return [
        *_text(patterns),
        *_conditions(list(corpora)),
        *_training(size_for(smallest.tokens, flops)),
    ]


def size_for(tokens: float, flops: float) -> Size:
    """The largest run that reads none of `tokens` twice, and costs no more than `flops`."""
    for layers, width in reversed(_MODELS):
        model = ModelConfig(
            layers=layers, hidden_size=width, intermediate_size=3 * width, heads=width // 32
        )
        size = model_size(model, _VOCABULARY, _LENGTH)
        affordable = flops / size.flops_per_token(_LENGTH)
        if min(tokens, affordable) >= _TOKENS_A_PARAMETER * size.parameters:
            break
    rows = int(min(tokens, max(affordable, _FEWEST_IF_TEXT_ALLOWS * _ROWS * _LENGTH)) / _LENGTH)
    batch_size = _ROWS
    while rows // batch_size > _MOST_STEPS:
        batch_size *= 2
    return Size(model, rows // batch_size, batch_size)


def _flops_a_run(runs: int) -> float:
    from pipeline.execution.machine import visible_gpus

    if gpus := len(visible_gpus()):
        return _SECONDS * _GPU_FLOPS * min(gpus, runs) / runs
    # A model this small gains little from more than two threads.
    return _SECONDS * _CORE_FLOPS * min(usable_cores(), 2 * runs) / runs


def _check_names(names: list[str]) -> None:
    if len(names) < 2:
        raise InputError(
            "--corpus compares two or more corpora. Give it again, or for one corpus use --blank "
            "and then `shadows configure source=files 'source.paths=[GLOB]'`."
        )
    for name in names:
        check_name(name, f"--corpus {name}")
        if name.lower() in _RESERVED or sum(name.lower() == n.lower() for n in names) > 1:
            raise InputError(
                f'--corpus: "{name}" is a reserved word, or differs from another name only in its '
                "case. Rename it."
            )


def _check_size(name: str, smallest: "Survey") -> None:
    if smallest.tokens < (needed := _FEWEST_STEPS * _ROWS * _LENGTH):
        raise InputError(
            f"--corpus {name} is too small: its {smallest.bytes:,} bytes of text in "
            f"{smallest.records:,} records leave about {smallest.tokens:,} tokens once some are "
            f"held out, and a run needs {needed:,}. Add text, or split it into more records."
        )


def _absolute(pattern: str) -> str:
    if isinstance(path := locate(pattern), Url):
        return str(path)
    return str(path.absolute() if path.exists() else Path(glob.escape(str(Path.cwd()))) / path)


def _quoted(text: str) -> str:
    """As Hydra reads it back, with no interpolation."""
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _text(patterns: Mapping[str, str]) -> list[str]:
    """One pool, whose tokenizer and held-out text take as much of each corpus as of any other."""
    return [
        "source=files",
        *(f"+source.mix.{name}={{paths:[{_quoted(path)}]}}" for name, path in patterns.items()),
        f"pool.tokenizer.vocab_size={_VOCABULARY}",
        "pool.tokenizer.equal_sources=true",
        "pool.heldout_by=source",
        "pool.domain_bytes=160000",
        "benchmarks.heldout_in_domain={domain_bytes:48000,equal_domains:true,max_characters:600}",
    ]


def _conditions(names: list[str]) -> list[str]:
    """Each corpus as it is. De-duplicating or balancing it would remove what is being compared."""
    overrides = ["~conditions.coverage"]
    for name in names:
        data = f"[{{op:reweight,by:source,weights:{{{name}:1}}}}]"
        control = "null" if name == names[0] else names[0]
        overrides.append(f"+conditions.{name}={{data:{data},base:null,compare_to:{control}}}")
    rules = (
        f"{{metric:heldout_in_domain/{part}bits_per_byte,direction:lower,tolerance:0.01}}"
        for part in ("", *(f"{name}/" for name in names))
    )
    return [*overrides, f"comparison.primary=[{','.join(rules)}]"]


def _training(size: Size) -> list[str]:
    """Muon, since its result depends least on a learning rate that nobody has tuned yet."""
    model = size.model
    rate = 0.006 * math.sqrt(_MODELS[0][1] / model.hidden_size)
    return [
        f"seeds={list(range(_SEEDS))}".replace(" ", ""),
        *(
            f"model.{key}={getattr(model, key)}"
            for key in ("layers", "hidden_size", "intermediate_size", "heads")
        ),
        f"training.steps={size.steps}",
        f"training.batch_size={size.batch_size}",
        f"training.sequence_length={_LENGTH}",
        "training.shuffle_rows=true",
        "training.optimizer=muon",
        "training.schedule=wsd",
        "training.warmup_fraction=0.05",
        "training.decay_fraction=0.4",
        "training.final_rate_fraction=0.0",
        f"training.learning_rate={rate:.2g}",
    ]
