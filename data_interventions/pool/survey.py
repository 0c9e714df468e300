"""How many tokens sources would give to train on, from reading their beginnings."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from data_interventions.config import Source
from data_interventions.pool.intake import SECTION_BYTES
from data_interventions.pool.tokenizer import load_tokenizer, train_tokenizer
from data_interventions.pool.twins import MOST_LEFT_OUT
from data_interventions.sources.documents import TEXT_FIELDS, DocumentReader, record_id
from data_interventions.sources.files import Files
from data_interventions.sources.parts import source_files
from shadows_core.errors import InputError

_SAMPLE_CHARACTERS, _CHARACTERS_A_RECORD = 200_000, 4000
#: Held-out text, validation text and decontamination seldom take more than the rest.
_SHARE_LEFT = 0.7


@dataclass(frozen=True)
class Survey:
    bytes: int
    records: int
    #: A cautious count of those left for training.
    tokens: int


def survey(
    sources: Mapping[str, Source], files: Files, enough_bytes: float, vocab_size: int
) -> dict[str, Survey]:
    """Reads each source of files up to `enough_bytes` of text, with a tokenizer for all."""
    read = {key: _read(source, files, key, enough_bytes) for key, source in sources.items()}
    with TemporaryDirectory() as folder:
        train_tokenizer(
            (t for _, sample, _ in read.values() for t in sample), vocab_size, Path(folder)
        )
        tokenizer, _ = load_tokenizer(Path(folder))
    surveys, holders = {}, Counter(own for *_, ids in read.values() for own in ids)
    for key, (sizes, sample, ids) in read.items():
        encoded = tokenizer.encode_batch_fast(sample, add_special_tokens=False)
        tokens_a_byte = sum(map(len, encoded)) / sum(len(text.encode()) for text in sample)
        # Of very few records or sections, one is held out for scoring and one for validation.
        sections = sum(-(-size // SECTION_BYTES) for size in sizes)
        share = max(min(_SHARE_LEFT, 0.9 - 2 / sections), 0)
        if any(holders[own] > 1 for own in ids):  # it also loses the twins of what others hold out
            share *= 1 - MOST_LEFT_OUT
        surveys[key] = Survey(sum(sizes), len(sizes), int(sum(sizes) * share * tokens_a_byte))
    return surveys


def _read(
    source: Source, files: Files, key: str, enough: float
) -> tuple[list[int], list[str], set[str]]:
    """The bytes of each record, a sample of their text, and their ids."""
    reader, paths = DocumentReader(source, key=None, warnings=0), source_files(source, files, key)
    sizes, sample, total, sampled, ids = list[int](), list[str](), 0, 0, set[str]()
    for document in (document for path in paths for _, document in reader.read_file(path)):
        text = document.text
        ids.add(record_id(document.fields) or "")
        sizes.append(len(text.encode()))
        if sampled < _SAMPLE_CHARACTERS:
            sample.append(text[: max(_CHARACTERS_A_RECORD, len(text) // 16)][:_SAMPLE_CHARACTERS])
            sampled += len(sample[-1])
        if (total := total + sizes[-1]) >= enough:
            break
    if not sizes:
        raise InputError(
            f"{key} has no record with text in a field named {', '.join(TEXT_FIELDS)}. Check its "
            "files, or rename the field."
        )
    return sizes, sample, ids - {""}
