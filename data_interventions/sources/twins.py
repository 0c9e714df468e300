"""Whether records that share an id are twins, as a rewrite and its original are.

An id such as a URL or a UUID settles it. Unrelated sources number their records alike, and so may
the files of one source. Where it costs too much to take them for twins, the texts must show it.
"""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from data_interventions.config import UNGROUPED, Source
from data_interventions.sources.corrections import is_new, remembered
from data_interventions.sources.documents import DocumentReader, record_id
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint, source_files
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

#: The correction of a study that an earlier release let train on the twins of held-out records.
TWINS = "held-out twins"
#: So many pairs are compared.
PAIRS = 64

_RIVALS, _CHARACTERS = 12, 20_000
#: Standard deviations beyond chance, which unrelated sources reach about once in 10,000 times.
_SURE = 3.7
_ALIKE = 0.2
_FILES_OPENED, _RECORDS_OF_A_FILE = 8, 500


def is_number(own: str) -> bool:
    return own.isdecimal()


def are_twins(pairs: Sequence[tuple[str, int]], originals: Sequence[str]) -> bool:
    """Whether texts resemble their own originals more than those beside them, in words or length.

    A pair is a text and the place of its original.
    """
    words, surprise, stand_out = list(map(_words, originals)), 0.0, True
    for text, own in pairs:
        its, first = _words(text), max(own - _RIVALS, 0)
        likeness = [len(its & w) / max(len(its | w), 1) for w in words[first : own + _RIVALS + 1]]
        rank = sum(other >= likeness[own - first] for other in likeness)
        surprise += math.log(len(likeness) / rank)  # by chance, under 1 on average
        stand_out &= rank == 1 and likeness[own - first] >= _ALIKE
    if stand_out or surprise > len(pairs) + _SURE * (math.sqrt(len(pairs)) + 1):
        return True
    lengths = (
        [math.log(len(t)) for t, _ in pairs],
        [math.log(len(originals[n])) for _, n in pairs],
    )
    with suppress(statistics.StatisticsError):  # too few, or all of one length
        correlation = statistics.correlation(*lengths)
        return len(pairs) > 4 and correlation > math.tanh(_SURE / math.sqrt(len(pairs) - 3))
    return False


def _words(text: str) -> set[str]:
    """A script without spaces gives its characters."""
    return set(re.findall(r"[\u2e80-\u9fff]|\w+", text[:_CHARACTERS].casefold()))


class _Seen(NamedTuple):
    key: str
    #: Adjacent records with one id are the parts of one work.
    work: int
    id: str
    text: str


def show_twins(others: Mapping[str, Source], study: Mapping[str, Source], files: Files) -> bool:
    """Whether the first records of `others` have twins among those of the study's sources."""
    others, study = (
        {k: s for k, s in some.items() if s.reader == "files" and s.group_field != UNGROUPED}
        for some in (others, study)
    )
    every = {**study, **others}
    if not (others and study) or all(source.grouped_by for source in every.values()):
        return False
    if any(map(is_new, every.values())):
        return False
    contents = [
        [(source.text_only(), content_fingerprint(source, files, k)) for k, source in some.items()]
        for some in (others, study)
    ]

    def find() -> list[str]:
        seen = {key: list(_first_records(source, files, key)) for key, source in every.items()}
        return [TWINS] * any(_are_related(seen[one], seen[own]) for one in others for own in study)

    name = fingerprint([TWINS, contents, others.keys() == study.keys()])
    return bool(remembered(name, files, find))


def _first_records(source: Source, files: Files, key: str) -> Iterator[_Seen]:
    paths, before, work = source_files(source, files, key), "", 0
    for path in paths[:: -(-len(paths) // _FILES_OPENED)]:
        with suppress(InputError):  # reading the source reports it
            documents = DocumentReader(source, key, warnings=0, is_quiet=True).read_file(path)
            for _, document in islice(documents, _RECORDS_OF_A_FILE):
                if own := record_id(document.fields, source.id_field):
                    before, work = own, work + (own != before)
                    yield _Seen(key, work, own, document.text[:_CHARACTERS])


def _are_related(records: Sequence[_Seen], originals: Sequence[_Seen]) -> bool:
    places: dict[str, int] = {}
    for place, original in enumerate(originals):
        places.setdefault(original.id, place)
    pairs = defaultdict(list)
    for record in (record for record in records if record.id in places):
        original = originals[places[record.id]]
        if record[:2] != original[:2] and record.text != original.text:
            if record.key != original.key and not is_number(record.id):
                return True
            pairs[is_number(record.id)].append((record.text, places[record.id]))
    texts = [original.text for original in originals]
    return any(are_twins(some[:PAIRS], texts) for some in pairs.values())
