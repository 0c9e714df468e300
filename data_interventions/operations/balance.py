"""Coverage: equal tokens for every domain, as far as their sizes allow."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from data_interventions import arrays
from data_interventions.corpus.clusters import clustering
from data_interventions.corpus.context import Context, Missing
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.interleave import equal_quotas, interleave, weighted_quotas
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property
from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.hub import model_folder
from shadows_core.schema import added_later

_CLUSTERS = 16


@dataclass(frozen=True)
class Balance:
    #: `auto` takes domains in a source that has several, and clusters in any other.
    by: Literal["auto", "domain", "cluster"] = "auto"
    #: How many; by default 16.
    clusters: int | None = None
    #: An encoder for the clusters' embeddings. Without one, they come from token counts.
    model: str | None = None
    revision: str | None = None
    #: Of the documents that lack the label which others of their source have.
    missing: Missing = added_later(None)

    changes: ClassVar[tuple[Property, ...]] = ("domains",)

    def __post_init__(self) -> None:
        if self.clusters is not None and not 2 <= self.clusters <= 4096:
            raise InputError(f"clusters is {self.clusters}, but should be from 2 to 4096.")
        if self.revision is not None and self.model is None:
            raise InputError("revision goes with model. Add that, or remove it.")
        if self.by == "domain" and self._cluster_key:
            raise InputError(f"{self._cluster_key} goes with by: cluster. Set that, or remove it.")
        if self.by == "cluster" and self.missing:
            raise InputError("every document has a cluster, so missing does nothing. Remove it.")

    @property
    def _cluster_key(self) -> str | None:
        return next((key for key in ("clusters", "model") if getattr(self, key) is not None), None)

    def inputs(self, files: Files, key: str) -> str:
        return files.model_fingerprint(self.model)

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.model:
            model_folder(execution.files.model(self.model), self.revision)

    def apply(self, draw: Draw, context: Context) -> Draw:
        registry, count = context.registry, self.clusters or _CLUSTERS
        # Labels are detected, so under `auto` the text without one is simply one more domain.
        if self.by == "domain" or self.missing:
            keep = "to treat them as one more domain"
            draw = context.settle_missing(
                draw, context.unlabelled(draw), "domain", self.missing, keep
            )
        groups, sources = registry.domains(draw.documents), [s for s, _ in registry.domain_names]
        names = list(dict.fromkeys(sources))
        unlabelled = [name for name in names if sources.count(name) == 1]
        if self.by == "domain" and unlabelled == names:
            raise InputError(
                f"{context.key}: the text has only one domain. Set source.domain_field, or "
                "balance with by=cluster."
            )
        if self.by == "auto" and self._cluster_key and not unlabelled:
            raise InputError(
                f"{context.key}.{self._cluster_key}: the text has domains, and those are what is "
                "balanced. Add by: cluster, or remove the key."
            )
        for name in {"auto": unlabelled, "domain": [], "cluster": names}[self.by]:
            members = arrays.take(np.array([source == name for source in sources]), groups)
            if not members.any():
                continue
            registry.clusters = clustering(context, count, self.model, self.revision)
            clusters = registry.clusters(arrays.compress(members, draw.documents))
            groups[members] = clusters + np.int32(len(sources))
            sources += [name] * count

        sizes = arrays.bincount(groups, draw.lengths, len(sources))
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
        held = arrays.bincount(groups[: len(head)], head.lengths, len(sizes))
        totals = {name: float(held[mask].sum()) for name, mask in own.items()}
        left = {name: float(sizes[mask].sum()) for name, mask in own.items()}
        notes = context.registry.main.manifest["sources"]
        weights = {name: notes[name]["weight"] for name in notes if left[name]}
        total, repeats = sum(totals[name] for name in weights), bool(context.setting.target)
        return totals | weighted_quotas(weights, left, total, repeats)
