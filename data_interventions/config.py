"""Settings of sources, the pool, the target and decontamination."""

import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from shadows_core.errors import InputError
from shadows_core.records import check_encoding
from shadows_core.schema import added_later

#: In `out_of_domain`, the World English Bible.
BUILTIN_BIBLE = "builtin:bible"
#: Every document is cut to this size, so that a shard's memory is bounded.
LARGEST_DOCUMENT_BYTES = 2**20
TOKENIZER_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
NO_TOKENIZER = (
    "{key} is token files, which need the tokenizer that wrote them. Set pool.tokenizer.name to "
    "its Hub name or folder."
)
#: As `group_field`: each record stands alone, whatever fields it shares with other sources.
UNGROUPED = "_record"
_EVERY_KIND = {"kind", "domain_field", "weight"}
#: These say how attributes are joined, and have no bearing on the pool.
_OF_ATTRIBUTES = ("attributes", "doubled_ids", "unmatched_ids", "prefix_attributes")
_RECORDS = {"text_field", "group_field", "skip_bad_rows", "max_records", "id_field"}
_RECORDS |= set(_OF_ATTRIBUTES)
_OF_SAMPLE = ("sample", "sample_seed", "sample_spread")
_COUNT = re.compile(r"(\d+(?:\.\d*)?(?:[eE]\+?\d\d?)?) ?(tokens|documents)")
#: The keys that each kind of source reads. Setting another would do nothing, so it is refused.
_KEYS_READ = {
    "sotu": _RECORDS,
    "files": _RECORDS | {"paths", "encoding", *_OF_SAMPLE},
    "hub": _RECORDS | {"paths", "name", "subset", "split", "revision"},
    "tokens": {"paths", "dtype", "separator", "check_tokenizer", *_OF_SAMPLE},
}
_MOST_HELDOUT_BYTES = 10**8  # it is held in memory
_SMALLEST_VOCABULARY = 257  # every byte, and the end of text


def override(key: str, setting: str) -> str:
    """What sets a key of a source, up to its value. Only the main source has them all in conf/."""
    return f"{'' if key == 'source' else '++'}{key}.{setting}="


@dataclass(frozen=True)
class Source:
    """One body of text, and how its records are read."""

    #: By default `hub` if there is a name, else `files`.
    kind: Literal["sotu", "files", "hub", "tokens"] | None = None
    #: Files, folders or globs. For `hub`, the data set's `data_files`.
    paths: tuple[str, ...] = ()
    name: str | None = None
    subset: str | None = None
    split: str = "train"
    revision: str | None = None
    text_field: str | None = None
    #: A field, or `_file` or `_folder` for the name of the record's file or folder.
    domain_field: str | None = None
    #: Records that agree in this field are held out together.
    group_field: str | None = None
    skip_bad_rows: bool = False
    max_records: int | None = None
    weight: float = 1.0
    #: For `tokens`: the type that the ids must have; by default, whichever the files show.
    dtype: Literal["uint16", "uint32", "int32", "int64"] | None = added_later(None)
    #: For `tokens` with no index: the id that ends a document; by default the tokenizer's.
    separator: int | None = added_later(None)
    check_tokenizer: bool = added_later(True)
    #: For `files`: that of those with no byte-order mark; by default UTF-8.
    encoding: str | None = added_later(None)
    #: By which attributes and twins are found; by default `id`, `doc_id` or the like.
    id_field: str | None = added_later(None)
    #: Files, folders or globs whose rows add fields to the records.
    attributes: tuple[str, ...] = added_later(())
    #: Which row counts where an id is doubled. None refuses that.
    doubled_ids: Literal["first", "last"] | None = added_later(None)
    #: What becomes of a row that no record has. None refuses that.
    unmatched_ids: Literal["ignore"] | None = added_later(None)
    #: Whether each attribute is named after its entry of `attributes`, as in `edu.score`.
    prefix_attributes: bool = added_later(False)
    #: Read a uniform part: a share such as 0.01, or about `2e9tokens` or `1e6documents`.
    sample: float | str | None = added_later(None)
    sample_seed: int = added_later(0)
    #: The fewest files, or blocks of them, that it is drawn from.
    sample_spread: int = added_later(100)

    def __post_init__(self) -> None:
        self._check_keys_are_read()
        self._check_sample()
        check_encoding(self.encoding)
        if self.weight <= 0:
            raise InputError(f"weight is {self.weight}, but should be above 0.")
        if self.max_records is not None and self.max_records < 1:
            raise InputError(f"max_records is {self.max_records}, but should be 1 or more.")

    def _check_keys_are_read(self) -> None:
        for key in self.changed_keys():
            if key not in _EVERY_KIND | _KEYS_READ[self.reader]:
                kinds = " or ".join(kind for kind, keys in _KEYS_READ.items() if key in keys)
                raise InputError(
                    f"{key} does nothing for the kind {self.reader}. Remove it, or choose the kind "
                    f"{kinds}, as with source={kinds.split()[0]}."
                )
            if key in _OF_ATTRIBUTES and not self.attributes:
                raise InputError(f"{key} does nothing without attributes. Remove it, or add some.")
        if self.reader == "tokens" and self.domain_field not in (None, "_file", "_folder"):
            raise InputError("token files have no fields. Set domain_field to _file or _folder.")
        # A stream's shards stand for its files, unless one reader takes them all.
        has_shards = self.reader == "hub" and not self.max_records
        is_lacking = {"_file": not has_shards, "_folder": True}.get(str(self.domain_field))
        if self.reader in ("hub", "sotu") and is_lacking:
            raise InputError(
                f"domain_field is {self.domain_field}, but this source does not tell its records' "
                "files. Name a field."
            )

    def _check_sample(self) -> None:
        if self.sample is None:
            if idle := [key for key in self.changed_keys() if key in _OF_SAMPLE]:
                raise InputError(f"{idle[0]} does nothing without sample. Remove it, or set that.")
            return
        size, unit = self.sample_size
        if not (0 < size <= 1 if unit == "share" else size >= 1):
            raise InputError(
                f"sample is {self.sample}. Give a share above 0 and up to 1, such as 0.01, or a "
                "number with its unit, such as 2e9tokens or 50000documents."
            )
        if unit == "documents" and self.reader == "tokens":
            raise InputError("sample counts token files in tokens. Write it as in 2e9tokens.")
        if self.max_records:
            raise InputError("max_records would keep only the start of the sample. Remove one.")
        if self.sample_spread < 1:
            raise InputError(f"sample_spread is {self.sample_spread}, but should be 1 or more.")

    @property
    def sample_size(self) -> tuple[float, str]:
        """With its unit: `share`, `tokens` or `documents`. 0 if it is none of them."""
        if not isinstance(self.sample, str):
            return self.sample or 0, "share"
        count = _COUNT.fullmatch(self.sample)
        return (float(count[1]), count[2]) if count else (0, "share")

    def changed_keys(self) -> list[str]:
        """Those of a single source that are off their defaults."""
        return [key.name for key in fields(Source) if getattr(self, key.name) != key.default]

    def check_for_operation(self) -> None:
        """An operation has its own way to say how much is read, and takes all of its source."""
        if self.weight != Source.weight:
            raise InputError("source.weight does nothing in an operation. Remove it.")

    def text_only(self) -> Self:
        """Without its attributes, which change neither the pool nor what it holds out."""
        defaults: dict[str, Any] = {key: getattr(Source, key) for key in _OF_ATTRIBUTES}
        return replace(self, **defaults)

    @property
    def is_partial(self) -> bool:
        """Whether its files have records that are not read."""
        return bool(self.max_records or self.sample)

    @property
    def grouped_by(self) -> str | None:
        return None if self.group_field == UNGROUPED else self.group_field

    @property
    def reader(self) -> str:
        return self.kind or ("hub" if self.name else "files")


@dataclass(frozen=True)
class SourceConfig(Source):
    """The study's text: one source, or several mixed by weight."""

    mix: dict[str, Source] = field(default_factory=dict)
    #: Files of another kind of text, which is scored and never trained on.
    out_of_domain: tuple[str, ...] = (BUILTIN_BIBLE,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if "source" not in self.sources():
            reads_files = set(self.out_of_domain) - {BUILTIN_BIBLE}
            read = {"kind", *(("text_field", "skip_bad_rows") if reads_files else ())}
            if idle := [key for key in self.changed_keys() if key not in read]:
                raise InputError(
                    f"source.{idle[0]} does nothing, since all the text is in source.mix. Remove "
                    f"it, and set ++source.mix.{min(self.mix)}.{idle[0]} and the like."
                )

    def text_only(self) -> Self:
        mix = {name: source.text_only() for name, source in self.mix.items()}
        return replace(super().text_only(), mix=mix)

    def sources(self) -> dict[str, Source]:
        """Each source under its key in the configuration."""
        own = Source(**{name: getattr(self, name) for name in Source.__dataclass_fields__})
        mixed = {f"source.mix.{name}": self.mix[name] for name in sorted(self.mix)}
        names_text = self.reader == "sotu" or self.paths or self.name
        return {"source": own, **mixed} if names_text or not mixed else mixed


@dataclass(frozen=True)
class TokenizerConfig:
    """A byte-level BPE to train on the pool, unless `name` gives a tokenizer to load."""

    vocab_size: int = 2048
    name: str | None = None
    revision: str | None = None
    sample_mb: float = 8.0
    #: Train on as much text of each source as of any other, whatever their sizes.
    equal_sources: bool = added_later(False)

    def __post_init__(self) -> None:
        if self.vocab_size < _SMALLEST_VOCABULARY:
            raise InputError(
                f"vocab_size is {self.vocab_size}, but every byte needs a token. "
                f"Set it to {_SMALLEST_VOCABULARY} or more."
            )
        if self.sample_mb <= 0:
            raise InputError(f"sample_mb is {self.sample_mb}, but should be above 0.")
        if self.revision and not self.name:
            raise InputError("revision does nothing without a name. Remove it, or give the name.")


@dataclass(frozen=True)
class PoolConfig:
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    #: Longer records are cut into documents of between half this size and this size.
    document_bytes: int = 2048
    heldout_fraction: float = 0.05
    #: How many held-out documents are kept for scoring, in domain and out of domain each.
    heldout_documents: int = 200
    shard_mb: float = 32.0
    #: The held-out text that each domain should have; 0 leaves it to chance.
    domain_bytes: int = added_later(0)
    #: Further held-out text, of other records, on which settings are chosen.
    validation_bytes: int = added_later(0)
    #: What counts as a domain in both.
    heldout_by: Literal["domain", "source"] = added_later("domain")
    #: Whether a held-out record's id marks twins even if it is a bare number, or recurs.
    twins_by_id: bool = added_later(False)

    def __post_init__(self) -> None:
        if not 64 <= self.document_bytes <= LARGEST_DOCUMENT_BYTES:
            raise InputError(
                f"document_bytes is {self.document_bytes}, but should be from 64 to "
                f"{LARGEST_DOCUMENT_BYTES}."
            )
        if not 0 < self.heldout_fraction < 1:
            raise InputError(
                f"heldout_fraction is {self.heldout_fraction}, but should be between 0 and 1."
            )
        if self.heldout_documents < 1:
            raise InputError(
                f"heldout_documents is {self.heldout_documents}, but should be 1 or more."
            )
        for key in ("domain_bytes", "validation_bytes"):
            if not 0 <= (size := getattr(self, key)) <= _MOST_HELDOUT_BYTES:
                raise InputError(f"{key} is {size}, but should be from 0 to {_MOST_HELDOUT_BYTES}.")
        if self.heldout_by == "source" and not (self.domain_bytes or self.validation_bytes):
            raise InputError(
                "heldout_by does nothing while domain_bytes and validation_bytes are 0. Set "
                "pool.heldout_by=domain, or raise one of them."
            )
        if not 0 < self.shard_mb <= 1024:
            raise InputError(f"shard_mb is {self.shard_mb}, but should be above 0 and up to 1024.")


@dataclass(frozen=True)
class TargetConfig:
    """The real run that the study's runs stand for."""

    tokens: float | None = None
    #: The real tokens of a source or a domain, by its name. By default they are the pool's.
    sizes: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.sizes and self.tokens is None:
            raise InputError(
                "sizes does nothing without target.tokens. Set that, or delete the lines of "
                "target.sizes from conf/overrides.yaml."
            )
        for key, tokens in (("tokens", self.tokens), *self.sizes.items()):
            if tokens is not None and tokens < 1:
                raise InputError(f"{key} is {tokens:g}, but should be 1 token or more.")


@dataclass(frozen=True)
class DecontaminationConfig:
    """A document overlaps a test item if they share `ngram` words in a row, or all of the item."""

    ngram: int = 13
    #: Shorter items would match ordinary text, and are counted instead of searched for.
    min_words: int = 5
    #: Benchmarks whose overlap stays in the corpora, by declaration.
    keep: tuple[str, ...] = ()
    #: A document also overlaps a short item if it holds its question and its answer apart.
    any_layout: bool = added_later(False)

    def __post_init__(self) -> None:
        if not 1 <= self.min_words <= self.ngram:
            raise InputError(
                f"min_words is {self.min_words} and ngram is {self.ngram}, but they should obey "
                "1 <= min_words <= ngram."
            )
