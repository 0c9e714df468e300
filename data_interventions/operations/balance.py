"""Coverage: equal tokens for every domain, as far as their sizes allow."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from data_interventions import out_of_core as ooc
from data_interventions.corpus.clusters import clustering
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.interleave import equal_quotas, interleave, weighted_quotas
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property
from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.hub import model_folder


@dataclass(frozen=True)
class Balance:
    #: `auto` takes domains in a source that has several, and clusters in any other.
    by: Literal["auto", "domain", "cluster"] = "auto"
    clusters: int = 16
    #: An encoder for the clusters' embeddings. Without one, they come from token counts.
    model: str | None = None
    revision: str | None = None

    changes: ClassVar[tuple[Property, ...]] = ("domains",)

    def __post_init__(self) -> None:
        if not 2 <= self.clusters <= 4096:
            raise InputError(f"clusters is {self.clusters}, but should be from 2 to 4096.")

    def inputs(self, files: Files, key: str) -> str:
        return files.model_fingerprint(self.model)

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.model:
            model_folder(execution.files.model(self.model), self.revision)

    def apply(self, draw: Draw, context: Context) -> Draw:
        registry = context.registry
        groups, sources = registry.domains(draw.documents), [s for s, _ in registry.domain_names]
        names = list(dict.fromkeys(sources))
        unlabelled = [name for name in names if sources.count(name) == 1]
        if self.by == "domain" and unlabelled == names:
            raise InputError(
                f"{context.key}: the text has only one domain. Set source.domain_field, or "
                "balance with by=cluster."
            )
        for name in {"auto": unlabelled, "domain": [], "cluster": names}[self.by]:
            members = ooc.flatnonzero(ooc.take(np.array([s == name for s in sources]), groups))
            if not len(members):
                continue
            registry.clusters = clustering(context, self.clusters, self.model, self.revision)
            clusters = registry.clusters(ooc.take(draw.documents, members)).astype(int)
            groups = ooc.put(groups, members, len(sources) + clusters)
            sources += [name] * self.clusters

        sizes = ooc.load(ooc.bincount(groups, draw.lengths, len(sources))).astype(np.float64)
        own = {name: np.array([source == name for source in sources]) for name in names}
        totals = self._source_totals(draw, context, groups, sizes, own)
        quotas, later = np.zeros(len(sources)), np.ones(len(sources))
        for name, mask in own.items():
            quotas[mask] = equal_quotas(sizes[mask], totals[name])
            later[mask] = max(totals[name], 1) / mask.sum()
        return interleave(draw, groups, quotas, later)

    def _source_totals(
        self,
        draw: Draw,
        context: Context,
        groups: np.ndarray,
        sizes: np.ndarray,
        own: dict[str, np.ndarray],
    ) -> dict[str, float]:
        """The pool's own sources keep their weights, and text mixed in keeps its share."""
        if len(own) == 1:
            return dict.fromkeys(own, context.tokens)
        head = draw.cut(context.tokens)
        held = ooc.load(ooc.bincount(groups[: len(head)], head.lengths, len(sizes)))
        totals = {name: float(held[mask].sum()) for name, mask in own.items()}
        left = {name: float(sizes[mask].sum()) for name, mask in own.items()}
        notes = context.registry.main.manifest["sources"]
        weights = {name: notes[name]["weight"] for name in notes if left[name]}
        return totals | weighted_quotas(weights, left, sum(totals[name] for name in weights))
