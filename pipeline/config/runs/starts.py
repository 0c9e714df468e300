"""A condition's `start`: the point that its runs leave from, and how training goes on there."""

from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.config.runs.table import Branch, Condition, RunTable, Scratch
from pipeline.layout import Layout
from shadows_core.errors import InputError, nearest
from shadows_core.formats import RUN
from shadows_core.schema import parse, plain
from train.config import ModelConfig, TrainingConfig, learning_rate

#: The training keys that decide which tensors the optimiser's state has.
_OF_THE_OPTIMISER = ("optimizer", "freeze")


@dataclass(frozen=True)
class StartConfig:
    """`docs/branches.md` explains each key."""

    condition: str | None = None
    study: str | None = None
    at: float | None = None
    steps: int | None = None
    seed: int | None = None
    optimizer: bool | None = None
    repeat: bool | None = None
    pretrained: str | None = None
    revision: str | None = None

    def __post_init__(self) -> None:
        if bool(self.condition) == bool(self.pretrained):
            raise InputError(
                "it needs either `condition`, to branch from, or `pretrained`, a released model. "
                "Give one of them."
            )
        of_a_branch = ("study", "at", "seed", "optimizer", "repeat")
        for key in of_a_branch if self.pretrained else ("revision",):
            if getattr(self, key) is not None:
                kind = "pretrained" if self.pretrained else "condition"
                raise InputError(f"`{key}` has no meaning beside `{kind}`. Remove it.")
        if self.at is not None and not 0 < self.at <= 1:
            raise InputError(
                f"at is {self.at:g}, which is {'past the end' if self.at > 1 else 'the start'} of "
                "the trunk. Give a fraction of its steps, above 0 and up to 1."
            )
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps is {self.steps}. Set it to 1 or more.")

    @property
    def trunk_here(self) -> str | None:
        """The condition that it needs, if that is one of this study."""
        return None if self.study else self.condition


def branch_of(config: StartConfig, trunk: Condition, fine_tunes: bool, key: str) -> Branch:
    step = trunk.step_at(1 if config.at is None else config.at)
    if step == trunk.first_step:
        raise InputError(
            f"{key}.at is {config.at:g}, which is before the first of the {trunk.training.steps} "
            f"steps of {trunk.name}. Raise it."
        )
    if config.seed is not None and config.seed not in trunk.seeds:
        raise InputError(
            f"{key}.seed is {config.seed}, and {trunk.name} has the seeds {list(trunk.seeds)}. "
            "Give one of those."
        )
    seed = trunk.seeds[0] if len(trunk.seeds) == 1 else config.seed
    if not fine_tunes:
        optimizer, repeat = config.optimizer is not False, bool(config.repeat)
        return Branch(trunk.name, step, optimizer, repeat, seed, config.study)
    if step not in trunk.checkpoint_steps:
        raise InputError(
            f"{key}.at is step {step} of {trunk.name}, and fine-tuning starts from a checkpoint. "
            f"It has those of the steps {list(trunk.checkpoint_steps)}: give the fraction of one, "
            "or add this one to training.checkpoints."
        )
    return Branch(trunk.name, step, seed=seed, study=config.study)


def annealing(trunk: Condition, step: int) -> TrainingConfig:
    """The trunk's training from `step` on, decaying linearly to zero from its rate there.

    At the trunk's end neither steps nor a rate may be left, which `check_branch` refuses.
    """
    training = trunk.training
    return replace(
        training,
        steps=trunk.last_step - step or training.steps,
        learning_rate=_rate_at(trunk, step) or training.learning_rate,
        schedule="linear",
        warmup_fraction=0.0,
        final_rate_fraction=0.0,
    )


def check_branch(branch: Condition, trunk: Condition, given: set[str], key: str) -> None:
    """`given` are the training keys that the branch or its bases set."""
    start = branch.start
    assert isinstance(start, Branch)
    if start.step == trunk.last_step and "steps" not in given:
        raise InputError(
            f"{key}.start is the end of {trunk.name}, where no steps are left. Set start.steps."
        )
    if not _rate_at(trunk, start.step) and "learning_rate" not in given:
        raise InputError(
            f"{key}.start is the end of {trunk.name}, whose learning rate has decayed to 0 there. "
            "Lower start.at, or give the branch its own training.learning_rate."
        )
    for name in _OF_THE_OPTIMISER if start.optimizer else ():
        if getattr(branch.training, name) != getattr(trunk.training, name):
            raise InputError(
                f"{key} has another training.{name} than {trunk.name}, so the optimiser's state "
                f"of that run does not fit. Set ++{key}.start.optimizer=false."
            )
    length, longest = branch.training.sequence_length, trunk.training.sequence_length
    if length > longest and not branch.model.pretrained:
        raise InputError(
            f"{key}.training.sequence_length is {length}, but the model of {trunk.name} takes at "
            f"most {longest} tokens. Lower it."
        )


def check_insertions_stay(table: RunTable) -> None:
    """A branch carries on with the texts that its trunk inserts, so it may not write over them."""
    for branch in table.conditions.values():
        if not branch.data or branch.reads != "tokens":
            continue
        for trunk in table.trunks(branch.name):
            for source in table.lineage(trunk.name):
                (first, end), (own_first, own_end) = source.window_steps, branch.window_steps
                inserts = any(operation["op"] == "insert" for operation in source.data)
                if inserts and own_first < end and first < own_end:
                    raise InputError(
                        f"{branch.key} changes the data in steps in which {source.name} inserts "
                        "texts, so they would be shown less often than declared. Start it, or its "
                        f"window, at step {end} or later."
                    )


def other_studys(config: StartConfig, root: Path, model: ModelConfig, key: str) -> Condition:
    """A condition of another study, as its finished runs record it."""
    runs, name = other_layout(root, config.study).root / "runs", str(config.condition)
    finished = sorted(runs.glob("*/seed*/run.json"))
    if not (records := [RUN.read(path) for path in finished if path.parts[-3] == name]):
        names = sorted({path.parts[-3] for path in finished})
        raise InputError(
            f'{key}: {runs} has no finished run of "{name}".{nearest(name, names)} Give a '
            "study's folder as start.study, and run or `dvc pull` that study first."
        )
    record = records[0]
    if any(other["settings"] != record["settings"] for other in records):
        raise InputError(
            f"{key}: the runs in {runs / name} were trained under different settings. Bring that "
            "study up to date, and remove the seeds that it no longer has."
        )
    if "vision" in record:
        raise InputError(f"{key}: {name} is a fine-tuning run. Start from one of pretraining.")
    theirs = parse(ModelConfig, record["settings"]["model"])
    sizes = plain(model) if not (model.pretrained or theirs.pretrained) else ["pretrained"]
    for size in (size for size in sizes if getattr(model, size) != getattr(theirs, size)):
        raise InputError(
            f"{key}: the model of {runs / name} has another size or kind. Its {size} is "
            f"{getattr(theirs, size)}, and this study's {getattr(model, size)}. Set model.{size} "
            "to match."
        )
    first = record.get("first_step", 0)
    return Condition(
        name=name,
        label=name,
        seeds=tuple(sorted(other["seed"] for other in records)),
        model=theirs,
        training=parse(TrainingConfig, record["settings"]["training"]),
        reads="tokens",
        start=Branch(record["branched_from"]["condition"], first) if first else Scratch(),
        data=(),
        window=(0, 1),
        declared=(),
        base=None,
        compare_to=None,
        origin=name,
        key=key,
    )


def other_layout(root: Path, study: str | None) -> Layout:
    """Of the study that `start.study` names, or with None of this one."""
    return Layout(root / Path(study).expanduser() if study else root)


def _rate_at(trunk: Condition, step: int) -> float:
    """That of the update which the trunk would make next."""
    return learning_rate(trunk.training, step - trunk.first_step)
