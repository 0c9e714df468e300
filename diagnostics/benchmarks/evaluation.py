"""Score checkpoints on prepared benchmarks: each benchmark loaded once, and no score twice."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostics.benchmarks.engine.pieces import Pieces
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.scoring.outcomes import Result, Score
from diagnostics.weights.checkpoint import open_checkpoint
from diagnostics.weights.tensors import Checkpoint
from shadows_core.atomic import atomic_file
from shadows_core.checkpoints import checkpoints_in
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import Format
from shadows_core.hub import MODEL_FILES

if TYPE_CHECKING:
    from diagnostics.benchmarks.engine.encoder import Encoder
    from diagnostics.benchmarks.engine.model import Model, ResidentModel

_SCORES = Format("benchmark-shadows-scores", 1)
_SCORES_FILE, _ITEMS_FILE = "scores.json", "items.jsonl"
_NOT_TOKENIZER = ("config.json", "generation_config.json", "model.safetensors.index.json")

Scoring = Callable[["Model"], Result]


@dataclass(frozen=True)
class Scored:
    """One benchmark on one checkpoint."""

    scores: tuple[Score, ...]
    #: A JSON Lines file, with one record an item and form.
    items: Path


class PreparedBenchmark:
    """A prepared benchmark, which keeps its tokens for as long as the tokenizer stays the same."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self._root = folder, root
        self.frozen = Frozen.read(folder)
        self.fingerprint = file_fingerprint(Frozen.file(folder))
        self._encoded: tuple[Encoder, Scoring] | None = None

    def scorer(self, encoder: "Encoder") -> Scoring:
        if self._encoded is None or self._encoded[0] is not encoder:
            self._encoded = encoder, self._encode(encoder)
        return self._encoded[1]

    def _encode(self, encoder: "Encoder") -> Scoring:
        from diagnostics.benchmarks.scoring.answers import AnswerScorer
        from diagnostics.benchmarks.scoring.choices import ChoiceScorer
        from diagnostics.benchmarks.scoring.text import TextScorer

        frozen, config = self.frozen, self.frozen.config
        if config.task:
            from diagnostics.benchmarks.harness.scoring import HarnessScorer
            from diagnostics.benchmarks.harness.tasks import Tasks

            # Loaded anew, which seeds the generators that some tasks draw their prompts from.
            return HarnessScorer(Tasks(config, self._folder, self._root), frozen, encoder)
        if any(item.image for item in frozen.items):
            from diagnostics.benchmarks.scoring.images import ImageScorer

            seeing = ImageScorer(frozen, self._folder, encoder)
            return lambda model: Result.of(seeing(model))
        outcomes: ChoiceScorer | AnswerScorer | TextScorer
        if frozen.style == "choice":
            outcomes = ChoiceScorer(frozen.items, encoder, config.chat_template, accuracy=True)
        elif frozen.style == "generation":
            outcomes = AnswerScorer(frozen.items, encoder, config)
        else:
            outcomes = TextScorer(frozen.items, encoder, frozen.only_tokens)
        return lambda model: Result.of(outcomes(model))


class Scorer:
    """Scores one checkpoint after another on the benchmarks that `prepare` wrote to `folders`.

    It keeps its model, tokenizers and tokenised benchmarks, and no score depends on those before.
    """

    def __init__(
        self,
        folders: Mapping[str, Path],
        root: Path = Path(),
        device: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.benchmarks = {
            name: PreparedBenchmark(folder, root) for name, folder in folders.items()
        }
        self._device, self._batch_size = device, batch_size
        self._tokenizers: dict[str, Any] = {}
        self._longest: dict[str, int] = {}
        self._encoders: dict[tuple[str, int], Encoder] = {}

    @cached_property
    def model(self) -> "ResidentModel":
        from diagnostics.benchmarks.engine.model import ResidentModel

        return ResidentModel(self._device, self._batch_size)

    def encoder(self, checkpoint: Checkpoint, context: int | None = None) -> "Encoder":
        """The same one for all checkpoints that have one tokenizer and see as many tokens."""
        from diagnostics.benchmarks.engine.encoder import Encoder
        from diagnostics.benchmarks.engine.model import context_length, load_tokenizer

        folder = checkpoint.folder_with("tokenizer*", "vocab.*")
        # The model's family has a say in the tokenizer's class.
        family = [checkpoint.config.get(key) for key in ("model_type", "tokenizer_class")]
        paths = (path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.is_file())
        own = (p for p in paths if p.name not in _NOT_TOKENIZER and p.suffix != ".safetensors")
        key = fingerprint([family, {path.name: file_fingerprint(path) for path in own}])
        if key not in self._tokenizers:
            self._tokenizers[key] = load_tokenizer(folder)
        tokenizer, shape = self._tokenizers[key], repr([key, checkpoint.config])
        if shape not in self._longest:
            self._longest[shape] = context_length(checkpoint.folder_with("config.json"), tokenizer)
        context = min(self._longest[shape], context or self._longest[shape])
        if (key, context) not in self._encoders:
            self._encoders[key, context] = Encoder(tokenizer, context)
        return self._encoders[key, context]

    def results(
        self,
        checkpoint: Checkpoint,
        names: Collection[str],
        weights: Mapping[str, Any] | None = None,
        pieces: Mapping[str, Pieces] | None = None,
    ) -> Iterator[tuple[str, Result]]:
        """Of those benchmarks. `weights`, a whole state dict, take the checkpoint's place."""
        configs = {name: self.benchmarks[name].frozen.config for name in names}
        contexts = {config.context for config in configs.values()}
        encoders = {context: self.encoder(checkpoint, context) for context in contexts}
        for precision in sorted({config.precision for config in configs.values()}):
            with self.model.holding(checkpoint, precision, weights) as model:
                for name, config in configs.items():
                    if config.precision == precision:
                        result = self.benchmarks[name].scorer(encoders[config.context])
                        yield name, result(replace(model, pieces=pieces[name]) if pieces else model)


class Evaluator(Scorer):
    """A scorer whose results stay in `cache`.

    They are kept under the content of the checkpoint, of the benchmark and of this code. When all
    are there, neither torch nor transformers is imported.
    """

    def __init__(
        self,
        folders: Mapping[str, Path],
        cache: Path,
        root: Path = Path(),
        device: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(folders, root, device, batch_size)
        self._cache, self._code = cache, code_fingerprint(__name__)

    def score(
        self, source: Path | Checkpoint, names: Collection[str] | None = None
    ) -> dict[str, Scored]:
        """On the benchmarks named; by default on all."""
        checkpoint = source if isinstance(source, Checkpoint) else open_checkpoint(source)
        if not (checkpoint.folder_with("config.json") / "config.json").is_file():
            raise InputError(
                f"{checkpoint.origin} has no config.json. Give a checkpoint's own folder."
            )
        # An adapter's files come first, and then its base's.
        files = [_fingerprints(folder, checkpoint) for folder in checkpoint.folders]
        entries = {
            name: self._cache / fingerprint([files, benchmark.fingerprint, self._code])
            for name, benchmark in self.benchmarks.items()
            if names is None or name in names
        }
        missing = {
            name: Pieces(entry / "pieces")
            for name, entry in entries.items()
            if not (entry / _SCORES_FILE).exists()
        }
        for name, result in self.results(checkpoint, missing, pieces=missing):
            _write(entries[name], result)
            missing[name].discard()
        return {name: _read(entry) for name, entry in entries.items()}


def _fingerprints(folder: Path, checkpoint: Checkpoint) -> dict[str, str]:
    """Of every file in the folder that can change a score, by its name."""
    paths = {path for pattern in MODEL_FILES for path in folder.glob(pattern)}
    for file in checkpoint.files:
        if file.is_relative_to(folder):
            paths |= {file, *file.parent.glob("*.distcp")}
    return {str(p.relative_to(folder)): file_fingerprint(p) for p in paths if p.is_file()}


def run_checkpoints(run: Path) -> dict[int, Path]:
    """The `step<N>` folders of a run, in the order of training."""
    steps = checkpoints_in(run)
    if not steps:
        raise InputError(
            f"{run} has no config.json and no step folders. Give a checkpoint's or a run's folder."
        )
    return steps


def _write(entry: Path, result: Result) -> None:
    # File by file, the scores last: runs share their first checkpoint, so two jobs may be here.
    with atomic_file(entry / _ITEMS_FILE) as scratch, scratch.open("w", encoding="utf-8") as file:
        for outcome in result.outcomes:
            file.write(_line(outcome.record()))
    _SCORES.write(entry / _SCORES_FILE, {"scores": result.scores})


def _line(record: dict[str, Any]) -> str:
    try:
        return json.dumps(record, default=str, allow_nan=False) + "\n"
    except ValueError:
        return json.dumps(_finite(record), default=str) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no word for a number that is not finite."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _read(entry: Path) -> Scored:
    scores = _SCORES.read(entry / _SCORES_FILE)["scores"]
    return Scored(tuple(Score(**score) for score in scores), entry / _ITEMS_FILE)
