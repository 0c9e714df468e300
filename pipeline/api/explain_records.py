"""The users' records behind held-out passages and training documents: their ids and fields."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.attributes.files import with_attributes
from data_interventions.corpus.stream import ConcatenatedPools
from data_interventions.pool.store import POOL, Pool
from data_interventions.pool.text_shards import attributes_in, read_columns
from data_interventions.sources.documents import Document, record_id
from data_interventions.text.words import normalised
from diagnostics.explain.slices import ABSENT, FIELD, OTHER, Labels, Origin, fields_of, flat
from diagnostics.explain.text import Text
from pipeline.layout import Layout
from pipeline.stages.pool import heldout_documents, with_todays_attributes
from pipeline.stages.shards import execution_context
from shadows_core.errors import InputError


@dataclass(frozen=True, eq=False)
class Records:
    #: The record of each held-out passage.
    origins: Sequence[Origin]
    #: The study's pool, with its attributes, and the cache that has its other pools.
    pool: Pool
    cache: Path
    #: Whether each source counts as a domain.
    by_source: bool = False
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, text: Text, layout: Layout, by_source: bool = False) -> "Records":
        """A passage's id is its line in the pool's held-out text."""
        lines = (layout.pool / "heldout" / "in_domain.jsonl").read_bytes().split(b"\n")
        texts = [json.loads(lines[int(item.id) - 1])["text"] for item in text.items]
        found: dict[str, Any] = dict.fromkeys(texts)
        pool, origins, notes = Pool(layout.pool), [], []
        try:
            for source, name, document in heldout_documents(layout):
                if found.get(document.text, True) is None:
                    found[document.text] = source, name, document
            pool = with_todays_attributes(layout, pool)
        except InputError as error:
            notes.append(f"Documents have neither their ids nor their fields here. {error}")
        for item, content in zip(text.items, texts, strict=True):
            source, name, document = found[content] or ("", None, Document(content))
            domain = item.kind or (source if by_source else document.domain)
            name = f"in_domain.jsonl:{item.id}" if name is None else str(name)
            origins.append(Origin(name, domain, source, document.fields))
        return cls(origins, pool, execution_context(layout).cache, by_source, notes)

    def slices(self, dataset: ConcatenatedPools, documents: Ints) -> dict[str, Labels]:
        """For `domain` and each field, the slice of each of these ascending training documents.

        A kind is left out if rewritten text lacks it, since that text stands for one which has it.
        """
        fields = fields_of(self.origins)
        names = ["domain", *(FIELD + name for name in fields)]
        kinds = {kind: np.empty(len(documents), object) for kind in names}
        unknown = set[str]()
        for pool, at, local in dataset.split(documents):
            kinds["domain"][at] = self._domains(pool)[pool.column("domains")[local]]
            stored, rows, present = self._stored(pool), [], set[str]()
            for record in map(flat, _fields(stored, local)) if stored and fields else ():
                rows.append([label(record.get(name)) for name, label in fields.items()])
                present |= record.keys() & fields.keys()
            for name, labels in zip(fields, zip(*rows, strict=True), strict=False):
                kinds[FIELD + name][at] = labels
            if not stored or self.is_rewritten(pool):
                unknown |= {FIELD + name for name in fields.keys() - present}
            if self.is_rewritten(pool) and (self.by_source or not any(n for _, n in pool.domains)):
                unknown.add("domain")
        return {kind: labels for kind, labels in kinds.items() if kind not in unknown}

    def _domains(self, pool: Pool) -> Labels:
        """Each of a pool's domains as held-out text has it, which also names text with none."""
        spelt = {normalised(o.domain or ABSENT): o.domain or ABSENT for o in self.origins}
        nameless = ["unlabelled", ABSENT] if pool.content == self.pool.content else []
        labels = []
        for source, name in pool.domains:
            names = [source] if self.by_source else [name] if name else [source, *nameless]
            labels.append(next((spelt[n] for n in map(normalised, names) if n in spelt), OTHER))
        return np.array(labels, object)

    def is_rewritten(self, pool: Pool) -> bool:
        """By an operation, or elsewhere: `replace` calls its source twins."""
        sources = set(pool.manifest.get("sources", ()))
        return pool.content != self.pool.content and sources <= {"twins", "last twins"}

    def ids(self, pool: Pool, documents: Ints) -> list[str]:
        if not (stored := self._stored(pool)):
            return [""] * len(documents)
        # Rewritten text has the fields of its original, which may be of any of the study's sources.
        sources = pool.manifest.get("sources") or self.pool.manifest["sources"]
        ascending, places = np.unique(documents, return_inverse=True)
        domains, ids = pool.column("domains")[ascending], []
        for domain, fields in zip(domains, _fields(stored, ascending), strict=True):
            source = pool.domains[domain][0]
            own = [sources[source]] if source in sources else sources.values()
            ids.append(next(filter(None, (record_id(fields, s.get("id_field")) for s in own)), ""))
        return [ids[place] for place in places]

    def _stored(self, pool: Pool) -> Pool | None:
        """With its fields. A view has only the tokens of its own pools; the cache may have all."""
        if pool.content == self.pool.content:
            return self.pool
        if pool.text_file(0).exists():
            return pool
        for path in self.cache.glob("pools/*/pool.json"):
            if (POOL.read_if_valid(path) or {}).get("content") == pool.content:
                return Pool(path.parent)
        return None


def _fields(pool: Pool, documents: Ints) -> Iterator[dict[str, Any]]:
    """Of the documents with these ascending numbers. Unlike `read_documents`, it reads no text."""
    bounds = documents.searchsorted(pool.shard_documents)
    for shard in np.flatnonzero(np.diff(bounds)).tolist():
        own = documents[bounds[shard] : bounds[shard + 1]]
        table = read_columns(pool.text_file(shard), "domain", "fields")
        columns = table.take(own - pool.shard_documents[shard]).to_pydict().values()
        added = attributes_in(pool.attributes, pool.column("records")[own])
        for domain, stored, more in zip(*columns, added, strict=True):
            yield with_attributes(json.loads(stored), more, domain)
