"""Examples from a user's files, or from the Hub."""

import base64
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data_interventions.config import Source
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.example import Example, Splits
from data_interventions.instructions.formats import NAMES, check_unused, parse_record
from data_interventions.sources import hub
from data_interventions.sources.files import Files
from data_interventions.sources.folders import file_names
from data_interventions.workers import cached
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import fingerprint
from shadows_core.images import image_path, read_image
from shadows_core.locations import Location, locate
from shadows_core.records import Encoding, Record, has_field, read_records

SPLITS = ("train", "test", "unseen")
_HUB = "instructions.hub"
_PEEK = 20


@dataclass(frozen=True)
class _Origin:
    """Where records come from."""

    #: For messages, to be followed by a number.
    where: str
    #: Of the records that name none.
    task: str
    #: Starts its examples' ids.
    label: str
    #: Where relative paths of images start.
    images: Location


@dataclass(frozen=True)
class Reader:
    config: InstructionsConfig
    files: Files
    #: The side that images are scaled to; None for a model that sees none.
    image_size: int | None = None
    #: By split and reason, the records that gave no example.
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: The fields that records have had: their own, and nested ones that the configuration names.
    _fields_met: set[str] = field(default_factory=set, init=False)
    #: Where records with an image have come from.
    _with_images: set[str] = field(default_factory=set, init=False)

    def splits(self) -> Splits:
        has_test = self.config.test or self.config.hub.test_split
        test = list(self.examples("test")) if has_test else None
        unseen = list(self.examples("unseen"))
        return Splits(self.examples("train"), test, unseen, self.config.rewordings)

    def examples(self, split: str) -> Iterator[Example]:
        uses = Counter[str]()
        for path, task in self._tasks(split).items():
            uses[task] += 1
            label = task if uses[task] == 1 else f"{task}({uses[task]})"
            yield from self._of_file(path, split, task, label)
        if source := self._hub(split):
            task, images = Path(str(source.name)).name, self._image_folder(self.files.root)
            origin = _Origin(f"{source.name} ({source.split}) row", task, task, images)
            yield from self._parsed(self._hub_records(source), split, origin)
        if split == "train":
            self._check_named_fields()
            if self.config.image_folder and not self._with_images:
                raise InputError(
                    "instructions.image_folder does nothing, since no record has an image. Name "
                    "the field with +instructions.fields.image=NAME, or set the folder to null."
                )

    def fingerprint(self) -> str:
        """Of every file that is read, images included. Also refuses a file of another kind."""
        paths, tasks = [], []
        for split in SPLITS:
            for path, task in self._tasks(split).items():
                list(islice(self._of_file(path, split, task), _PEEK))
                paths += [path, *(self._images_of(path) if self.image_size else ())]
                tasks.append(task)
            if source := self._hub(split):
                paths += hub.local_files(source, self.files, _HUB)
        return fingerprint([tasks, self.files.fingerprints(paths)])

    def fetch(self) -> None:
        """Download what is on the Hub, so that reading it needs no network."""
        for source in filter(None, map(self._hub, SPLITS)):
            next(self._hub_records(source), None)

    def _hub_records(self, source: Source) -> Iterator[Record]:
        return _kept_records(source, self.files, self.config.max_records)

    def _tasks(self, split: str) -> dict[Location, str]:
        """The split's files in order, each with the task of those records that name none."""
        paths = self.files.find(getattr(self.config, split), f"instructions.{split}")
        return dict.fromkeys(paths, "") | file_names(paths)

    def _hub(self, split: str) -> Source | None:
        data = self.config.hub
        theirs = {"train": data.split, "test": data.test_split}.get(split)
        if not (data.name and theirs):
            return None
        if data.name in hub.LOADERS:
            raise InputError(
                f'{_HUB}.name is the loader "{data.name}". Remove it, and give the files as '
                "instructions.train."
            )
        return Source(name=data.name, subset=data.subset, split=theirs, revision=data.revision)

    def _records(self, path: Location, split: str) -> Iterator[Record]:
        def skip(_: object) -> None:
            self.dropped[split, "bad row"] += 1

        expect = [*filter(None, self.config.fields.values()), *chain(*NAMES.values())]
        encoding = Encoding(self.config.encoding, "instructions.encoding=")
        return read_records(path, expect, skip if self.config.skip_bad_rows else None, encoding)

    def _of_file(self, path: Location, split: str, task: str, label: str = "") -> Iterator[Example]:
        records = self._records(path, split)
        if (first := next(records, None)) is None:  # among other files, nobody would miss it
            raise InputError(f"{path} has no records. Mend it, or take it out of instructions.")
        origin = _Origin(f"{path} line", task, label, self._image_folder(path.parent))
        return self._parsed(chain([first], records), split, origin)

    def _image_folder(self, beside: Location) -> Location:
        given = self.config.image_folder
        return locate(given, self.files.root) if given else beside

    def _images_of(self, path: Location) -> list[Location]:
        found = set()
        for record in islice(self._records(path, "train"), self.config.max_records):
            with suppress(InputError):  # reading the examples reports it
                image = parse_record(record.fields, self.config.fields, "").image
                found.add(image_path(image, self._image_folder(path.parent)))
        return sorted(
            (image for image in found if image and image.is_file()), key=lambda p: p.parts
        )

    def _parsed(self, records: Iterable[Record], split: str, origin: _Origin) -> Iterator[Example]:
        checked: set[tuple[str, ...]] = set()
        for record, place in _placed(islice(records, self.config.max_records)):
            named = filter(None, self.config.fields.values())
            self._fields_met.update(
                record.fields, (n for n in named if has_field(record.fields, n))
            )
            try:
                parsed = parse_record(record.fields, self.config.fields, f"{origin.label}:{place}")
                pixels = self._pixels(parsed.image, origin.images)
            except InputError as error:
                if not self.config.skip_bad_rows:
                    raise InputError(f"{origin.where} {place}: {error}") from None
                self.dropped[split, "bad row"] += 1
                continue
            if parsed.unused and parsed.unused not in checked:
                checked.add(parsed.unused)
                check_unused(parsed, self.config.fields, f"{origin.where} {place}")
            example = parsed.example
            if parsed.image is not None and pixels is None:
                raise InputError(
                    f"{origin.where} {place} has an image, which the model would not see. Set "
                    "tuning.vision.enabled=true, or +instructions.fields.image=null to read none."
                )
            if pixels:
                self._with_images.add(origin.where)
            responses = (example.response, *(response for _, response in example.later))
            if not (all(responses) and (example.prompt or pixels)):
                self.dropped[split, "empty prompt or response"] += 1
                continue
            yield replace(example, image=pixels, task=example.task or origin.task)

    def _pixels(self, image: Any, folder: Location) -> bytes | None:
        if image is None or self.image_size is None:
            return None
        from PIL.Image import Resampling

        whole = read_image(image, folder)
        return whole.resize((self.image_size,) * 2, Resampling.BICUBIC).tobytes()

    def _check_named_fields(self) -> None:
        """Most roles are optional, so a misspelt field would otherwise just go unread."""
        for role, name in self.config.fields.items():
            if name and name not in self._fields_met:
                raise InputError(
                    f'instructions.fields.{role}: no record has "{name}".'
                    f"{nearest(name, self._fields_met)} Name another field, or null for none."
                )


def _placed(records: Iterable[Record]) -> Iterator[tuple[Record, str]]:
    """Each with its line; and with its number where that is shared, as in a JSON list."""
    line = 0
    for number, record in enumerate(records, start=1):
        yield record, f"{line}, record {number}" if record.line == line else str(record.line)
        line = record.line


def _kept_records(source: Source, files: Files, limit: int | None) -> Iterator[Record]:
    """A copy of the first `limit` records. A pinned revision never changes, so it stays good."""
    records = islice(hub.Stream(source, files, _HUB).records(None), limit)
    content = files.fingerprints(hub.local_files(source, files, _HUB))
    if files.cache is None:
        yield from records
        return

    def save(folder: Path) -> None:
        with (folder / "records.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(r.fields, default=_as_text) + "\n" for r in records)

    name = fingerprint([source, content, limit, code_fingerprint(__name__)])
    folder = cached(files.cache / "hub" / name, save)
    with (folder / "records.jsonl").open(encoding="utf-8") as file:
        yield from (Record(row, json.loads(line)) for row, line in enumerate(file, 1))


def _as_text(value: Any) -> str:
    """An image becomes a data URI."""
    from PIL import Image

    if isinstance(value, Image.Image):
        read_image(value, Path()).save(content := io.BytesIO(), "PNG")
        value = content.getvalue()
    if isinstance(value, bytes):
        return f"data:;base64,{base64.b64encode(value).decode()}"
    return str(value)
