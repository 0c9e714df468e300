"""All that a run is given."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from shadows_core.errors import InputError
from shadows_core.schema import plain
from train.config import ModelConfig, TrainingConfig

if TYPE_CHECKING:
    import numpy as np

#: The target of a position that carries no loss.
IGNORED = -100

#: Opens a destination for metrics, and gives `log(step, metrics)`.
Tracker = Callable[[], AbstractContextManager[Callable[[int, Mapping[str, float]], None]]]

#: By the name of a table, its rows at one step. A cell is text, a number or None.
Rows = Mapping[str, Sequence[Sequence[Any]]]


class Batches(Protocol):
    """The data of a run, as a pure function of the step."""

    def batch(self, step: int, rows: slice = ...) -> "Mapping[str, np.ndarray]":
        """Some rows of the global batch at `step`, counted from 0.

        `input_ids` and `targets` are [rows, sequence_length]; a target is the next token, or
        IGNORED. Any further key has the rows as its first axis, and goes to the model. For several
        images in a row, `pixel_values` is [rows, slots, ...] and `has_image` is [rows, slots].
        """


class Probe(Protocol):
    """It is given a copy of the weights, and never the model that trains. It must pickle.

    Its rows become part of the step's record, and so go wherever a run's history goes.
    """

    @property
    def fingerprint(self) -> str:
        """Of what it measures, and when. Resume state is only used under the same one."""

    @property
    def columns(self) -> Mapping[str, Sequence[str]]:
        """By the name of each table, its columns after `condition, seed, step`."""

    def is_due(self, step: int) -> bool:
        """Whether it measures the weights after so many updates."""

    def open(self, checkpoint: Path, device: str) -> Callable[[int, Mapping[str, Any]], Rows]:
        """Give `measure(step, state_dict)`. `checkpoint` shows it the model and the tokenizer."""


@dataclass(frozen=True)
class Prefixes:
    """The steps at which a run's state is kept for other runs, or may be taken from one."""

    #: The folder of kept states, which runs share.
    store: Path
    #: By step, a fingerprint of the batches before it, which is equal only where they are.
    data: Mapping[int, str]
    #: Whether this run may skip the steps that another has trained.
    take: bool = True


@dataclass(frozen=True)
class BranchPoint:
    """The point of another run from which a run's steps and tokens go on."""

    condition: str
    step: int
    tokens: int
    #: A kept state, whose weights replace those of the plan's `start`.
    state: Path | None = None
    #: Whether the optimiser goes on from that state too.
    optimizer: bool = False


@dataclass(frozen=True)
class RunPlan:
    """One run. It travels to the run's other processes, so all of it must pickle."""

    model: ModelConfig
    training: TrainingConfig
    seed: int
    #: Called once in each process.
    open_batches: Callable[[], Batches]
    #: Must change whenever the batches do: resume state is only used under the same one.
    data_fingerprint: str
    #: A tokenizer's folder. It decides the vocabulary, and goes into each checkpoint.
    tokenizer: Path
    #: Where the checkpoints and tables go.
    output: Path
    #: Where the resume state goes; deleting `output` must not touch it.
    state: Path
    #: A checkpoint or released model to start from, in place of random weights.
    start: Path | None = None
    condition: str = "run"
    #: The version of the training's numerics, and whether to continue from state of another.
    code: str = "unknown"
    keep_other_code: bool = False
    #: Further entries for run.json.
    notes: Mapping[str, Any] = field(default_factory=dict)
    trackers: tuple[Tracker, ...] = ()
    #: Where the launcher's trackers keep their files.
    tracker_folder: Path = Path("trackers")
    #: The release and the fingerprint of the source that runs. It is recorded, and resuming ignores
    #: it, but a prefix is taken only from a run with the same.
    source: str = ""
    #: Whether a run that diverges ends with `diverged_at` in run.json, in place of an error.
    divergence_is_result: bool = False
    probe: Probe | None = None
    prefixes: Prefixes | None = None
    #: With one, `training` and the batches are of the run's own steps, counted from 0.
    branch: BranchPoint | None = None
    #: A step at which to end early, with the schedule of the whole run.
    until: int | None = None

    def __post_init__(self) -> None:
        for name in ("tokenizer", "output", "state", "start", "tracker_folder"):
            if (path := getattr(self, name)) is not None:  # a string will do as well
                object.__setattr__(self, name, Path(path))
        if self.start and self.start.resolve().is_relative_to(self.output.resolve()):
            raise InputError(
                f"The run starts from {self.start}, which its own checkpoints would replace. "
                "Give it another output folder."
            )

    @property
    def name(self) -> str:
        return f"{self.condition}-{self.seed}"

    @property
    def first_step(self) -> int:
        return self.branch.step if self.branch else 0

    @property
    def last_step(self) -> int:
        return self.until or self.first_step + self.training.steps

    @property
    def checkpoint_steps(self) -> tuple[int, ...]:
        return tuple(self.first_step + step for step in self.training.checkpoint_steps)

    def tokens_at(self, step: int) -> int:
        """The tokens that the weights at this step have been trained on, a trunk's included."""
        own = (step - self.first_step) * self.training.batch_size * self.training.sequence_length
        return own + (self.branch.tokens if self.branch else 0)

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": plain(self.model), "training": result_settings(self.training)}


def result_settings(training: TrainingConfig) -> dict[str, Any]:
    """The training settings that determine the result."""
    return {key: value for key, value in plain(training).items() if key != "save_every"}
