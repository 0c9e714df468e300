"""What a benchmark is: where its items come from, how they are worded and how they are scored."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal

from shadows_core.errors import InputError, nearest
from shadows_core.locations import Location, Url, locate
from shadows_core.records import Encoding, check_encoding, saved_dataset_files
from shadows_core.schema import added_later

Precision = Literal["float32", "bfloat16"]
LabelFormat = Literal["index", "number", "letter", "text"]

#: What a column of a user's file can mean.
ROLES = (
    *("question", "context", "input", "choices", "label"),
    *("answer", "final", "good", "bad", "text", "kind", "image", "paraphrase"),
)

_EVERY_SOURCE = {"category", "limit", "seed", "precision", "context", "every"}
_PROMPTED = {"fewshot", "chat_template", "rewordings", "unseen", "fields"}
_SAMPLING = {"max_new_tokens", "stop", "samples", "temperature", "top_p", "pass_at"}
_FILE = {"train", "encoding", "template", "delimiter", "answer_with", "label_format", "extract"}
#: The keys that each source reads. Setting another would do nothing, so it is refused.
_KEYS_READ = {
    "task": _PROMPTED | _SAMPLING | {"unsafe_code"},
    "path": _PROMPTED | _SAMPLING | _FILE | {"tiles"},
    "generator": {"fewshot", "chat_template", "families", "train_items"},
    "heldout": {"max_characters", "rare_share", "domain_bytes", "equal_domains"},
}


@dataclass(frozen=True)
class BenchmarkConfig:
    """One benchmark. `conf/benchmarks/default.yaml` explains each key."""

    task: str | None = None
    path: str | None = None
    generator: Literal["facts"] | None = None
    heldout: Literal["in_domain", "out_of_domain", "rare_tokens", "validation"] | None = None

    category: str = "general"
    limit: int | None = None
    seed: int = 1234  # the harness's own seed for few-shot examples
    precision: Precision = "float32"
    context: int | None = None
    every: int | None = added_later(None)

    fewshot: int | None = None
    chat_template: bool = False
    rewordings: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    fields: dict[str, str] = field(default_factory=dict)

    train: str | None = None
    encoding: str | None = added_later(None)
    template: str | None = None
    delimiter: str = " "
    answer_with: Literal["text", "letter"] = "text"
    label_format: LabelFormat | None = None
    extract: str | None = None
    tiles: bool = True

    max_new_tokens: int | None = None
    stop: tuple[str, ...] | None = None
    samples: int = 0
    temperature: float = 0.8
    top_p: float = 1.0
    pass_at: tuple[int, ...] = ()

    unsafe_code: bool = False

    families: int = 8
    train_items: int = 8000

    max_characters: int | None = None
    rare_share: float = 0.1
    domain_bytes: int | None = added_later(None)
    equal_domains: bool = added_later(False)

    def __post_init__(self) -> None:
        self._check_source()
        self._check_ranges()
        check_encoding(self.encoding)
        roles = ("kind", "paraphrase") if self.task else ROLES
        for role in self.fields:
            if role not in roles:
                raise InputError(
                    f'fields has no role "{role}".{nearest(role, roles)} Roles: {", ".join(roles)}.'
                )
        try:
            re.compile(self.extract or "")
        except re.error as error:
            raise InputError(f"extract is no regular expression ({error}). Mend it.") from None

    def _check_source(self) -> None:
        sources = [key for key in _KEYS_READ if getattr(self, key)]
        if len(sources) != 1:
            raise InputError(
                "a benchmark needs exactly one of task (a harness task), path (your own file), "
                f"generator and heldout, but this has {' and '.join(sources) or 'none'}."
            )
        read = _EVERY_SOURCE | _KEYS_READ[sources[0]] | set(sources)
        unread = (key.name for key in fields(self) if key.name not in read)
        self.check_unset(unread, f'for a benchmark given by "{sources[0]}"')
        if not self.samples:
            self.check_unset(("temperature", "top_p"), "while samples is 0")
        if self.heldout != "rare_tokens":
            self.check_unset(("rare_share",), "unless heldout is rare_tokens")

    def check_unset(self, keys: Iterable[str], why: str) -> None:
        """Refuse a setting that would do nothing."""
        for key in keys:
            if getattr(self, key) != getattr(BenchmarkConfig, key, {}):
                raise InputError(f'"{key}" does nothing {why}. Remove it.')

    def _check_ranges(self) -> None:
        least = {"limit": 1, "seed": 0, "context": 2, "fewshot": 0, "max_new_tokens": 1}
        least |= {
            "every": 1,
            "samples": 0,
            "families": 4,
            "train_items": 1,
            "max_characters": 1,
            "domain_bytes": 1,
        }
        for key, bound in least.items():
            if (value := getattr(self, key)) is not None and value < bound:
                raise InputError(f"{key} is {value}, but must be at least {bound}.")
        for key in ("top_p", "rare_share"):
            if not 0 < (value := getattr(self, key)) <= 1:
                raise InputError(f"{key} is {value}, but must be above 0 and at most 1.")
        if self.equal_domains and not self.domain_bytes:
            raise InputError("equal_domains needs domain_bytes. Give the text to score of each.")
        if self.domain_bytes and self.heldout == "out_of_domain":
            raise InputError("Out-of-domain text has no domains. Remove domain_bytes.")
        if self.temperature <= 0:
            raise InputError("temperature must be above 0. For greedy decoding, set samples to 0.")
        for k in self.pass_at:
            if not 1 <= k <= self.samples:
                raise InputError(f"pass_at has {k}, but k runs from 1 to samples ({self.samples}).")

    def files(self, root: Path) -> list[Location]:
        """A user's test file and any training file, where relative paths start at `root`."""
        paths = [locate(name, root) for name in (self.path, self.train) if name]
        paths = [path.seen() if isinstance(path, Url) else path for path in paths]
        return [_only_file(path) if path.is_dir() else path for path in paths]

    @property
    def file_encoding(self) -> Encoding:
        return Encoding(self.encoding, "the benchmark's key encoding=")

    @property
    def unlabelled(self) -> "BenchmarkConfig":
        """Without the keys that change no score, so that editing one scores nothing again."""
        return replace(self, category=BenchmarkConfig.category, every=None)

    @property
    def has_own_training_split(self) -> bool:
        """True where the settings name one; whether a harness task has one shows on loading it."""
        return bool(self.train or self.generator)


def _only_file(folder: Location) -> Location:
    if len(files := saved_dataset_files(folder)) != 1:
        raise InputError(
            f"{folder} is a folder. Give one file, or the folder of one split that `datasets` "
            "saved in one shard."
        )
    return files[0]
