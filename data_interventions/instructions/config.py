"""Where instruction data comes from, and how it is read."""

from dataclasses import dataclass, field, fields
from typing import Literal

from shadows_core.errors import InputError, nearest
from shadows_core.records import check_encoding
from shadows_core.schema import added_later

#: What a field of a record can mean.
ROLES = ("prompt", "input", "response", "messages", "system", "image", "task", "category")
PROMPT = "{prompt}"
_FOR_OWN_DATA = (
    *("train", "test", "unseen", "hub", "fields", "image_folder", "encoding", "skip_bad_rows"),
    *("max_records", "test_fraction", "rewordings"),
)


@dataclass(frozen=True)
class HubData:
    """A data set that the `datasets` library streams."""

    name: str | None = None
    subset: str | None = None
    split: str = "train"
    test_split: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class InstructionsConfig:
    """`conf/instructions/default.yaml` explains each key."""

    generator: Literal["words", "digits"] | None = None
    examples: int = 40_000
    dominant_share: float = 0.7
    seed: int = 0

    train: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    hub: HubData = field(default_factory=HubData)
    fields: dict[str, str | None] = field(default_factory=dict)
    image_folder: str | None = None
    encoding: str | None = added_later(None)
    skip_bad_rows: bool = False
    max_records: int | None = None
    test_fraction: float = 0.05
    rewordings: dict[str, tuple[str, ...]] = field(default_factory=dict)

    template: str = "Q: {prompt}\nA:"
    near: float | None = None
    test_items: int = 48
    max_new_tokens: int = 256

    def __post_init__(self) -> None:
        self._check_source()
        check_encoding(self.encoding)
        for key in ("examples", "test_items", "max_new_tokens", "max_records"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise InputError(f"{key} is {value}, but should be 1 or more.")
        for key in ("dominant_share", "test_fraction", "near"):
            if (value := getattr(self, key)) is not None and not 0 < value < 1:
                raise InputError(f"{key} is {value}, but should be between 0 and 1.")
        if self.seed < 0:
            raise InputError(f"seed is {self.seed}, but should be 0 or more.")
        if self.template.count(PROMPT) != 1:
            raise InputError(f'template must hold {PROMPT} once, as in "Q: {PROMPT}\\nA:".')
        for role in self.fields:
            if role not in ROLES:
                raise InputError(
                    f'fields has no role "{role}".{nearest(role, ROLES)} Roles: {", ".join(ROLES)}.'
                )
        for task, wordings in self.rewordings.items():
            if not wordings:
                raise InputError(f"rewordings.{task} is empty. Give a wording, or remove it.")

    def _check_source(self) -> None:
        changed = [
            key.name
            for key in fields(self)
            if getattr(self, key.name)
            != (key.default_factory() if callable(key.default_factory) else key.default)
        ]
        if self.generator and (own := [key for key in changed if key in _FOR_OWN_DATA]):
            raise InputError(
                f'generator is "{self.generator}", so {own[0]}, which is for your own data, would '
                "not be read. Add instructions=files."
            )
        if not (self.generator or self.train or self.hub.name):
            raise InputError("no data is named. Set instructions.train or instructions.hub.name.")
        idle = {
            "hub": "without hub.name" * (not self.hub.name),
            "dominant_share": "for your own data" * (not self.generator),
            "test_fraction": "beside a test split" * bool(self.test or self.hub.test_split),
            "encoding": "without files" * (not (self.train or self.test or self.unseen)),
        }
        for key in changed:
            if idle.get(key):
                raise InputError(f"{key} does nothing {idle[key]}. Remove it.")
