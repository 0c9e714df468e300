"""The settings that all fine-tuning runs share."""

from dataclasses import dataclass, field
from typing import Any

from shadows_core.errors import InputError
from train.config import VisionConfig


@dataclass(frozen=True)
class TuningConfig:
    """`conf/tuning/default.yaml` explains each key."""

    enabled: bool = True
    start: str | None = None
    pretrained: str | None = None
    revision: str | None = None
    removed_fraction: float = 0.75
    packing: bool = True
    #: Off unless conf/ sets it, so that a study without the key keeps its runs.
    packing_with_images: bool = False
    fill: float | None = None
    training: dict[str, Any] = field(default_factory=dict)
    vision: VisionConfig = field(default_factory=VisionConfig)

    def __post_init__(self) -> None:
        if self.start and self.pretrained:
            raise InputError("start and pretrained are both set. Set one to null.")
        if self.revision and not self.pretrained:
            raise InputError("revision is set but pretrained is not. Name the model as well.")
        for key in ("removed_fraction", "fill"):
            if (value := getattr(self, key)) is not None and not 0 < value <= 1:
                raise InputError(f"{key} is {value}, but should be above 0 and at most 1.")
