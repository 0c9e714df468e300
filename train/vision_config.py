"""The settings of a vision encoder that is put before a decoder."""

from dataclasses import dataclass
from typing import Literal

from shadows_core.errors import InputError

Part = Literal["vision", "projector", "decoder"]

_PARAMETERS: dict[Part, tuple[str, ...]] = {
    "vision": ("*vision_tower.*",),
    "projector": ("*multi_modal_projector.*",),
    "decoder": ("*language_model.*", "*lm_head.*"),
}
#: LLaVA reads the encoder before its last norm, and DDP would wait for that gradient.
_UNUSED = "*vision_tower*.post_layernorm.*"


@dataclass(frozen=True)
class VisionConfig:
    enabled: bool = False
    image_size: int = 64
    patch_size: int = 16
    layers: int = 2
    hidden_size: int = 64
    intermediate_size: int = 128
    heads: int = 4
    frozen: tuple[Part, ...] = ()

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if type(value) is int and value < 1:
                raise InputError(f"{key} is {value}. Set it to a number above 0.")
        for whole, part in (("image_size", "patch_size"), ("hidden_size", "heads")):
            if getattr(self, whole) % getattr(self, part):
                raise InputError(f"{whole} is no multiple of {part}. Change one of them.")
        if self.frozen and not self.enabled:
            raise InputError("frozen is set but enabled is not. Use tuning.training.freeze.")
        if set(self.frozen) == set(_PARAMETERS):
            raise InputError("frozen names every part. Leave one to train.")

    @property
    def tokens_an_image(self) -> int:
        return (self.image_size // self.patch_size) ** 2

    @property
    def freeze(self) -> tuple[str, ...]:
        """All that is not trained, as patterns for `TrainingConfig.freeze`."""
        return (*(pattern for part in self.frozen for pattern in _PARAMETERS[part]), _UNUSED)
