"""A model's scores of a pool's documents, kept as they come so that none is computed twice."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from data_interventions.corpus.fields import shard_documents
from data_interventions.pool.store import Pool
from data_interventions.sources.files import Files
from data_interventions.workers import cached
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import fingerprint
from shadows_core.hub import model_folder
from shadows_core.progress import progress
from shadows_core.versions import declared_version

_SAVED_TOGETHER = 256


@dataclass(frozen=True)
class ModelScores:
    model: str
    revision: str | None
    label: str | None
    precision: str
    batch_size: int

    def output(self, files: Files, key: str) -> int | None:
        """The classifier's output that is the score; None for a language model. This downloads."""
        path = model_folder(files.model(self.model), self.revision) / "config.json"
        try:
            config = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{key}.model: {path} is missing or damaged. Name a folder that transformers saved."
            ) from None
        kind = (config.get("architectures") or ["model of no stated class"])[0]
        if kind.endswith(("ForCausalLM", "LMHeadModel")):
            if self.label is not None:
                raise InputError(f'{key}.label: "{self.model}" is no classifier. Remove the key.')
            return None
        if not kind.endswith("ForSequenceClassification"):
            raise InputError(
                f'{key}.model: "{self.model}" is a {kind}. Name a classifier of texts '
                "(ForSequenceClassification) or a causal language model."
            )
        # transformers leaves its default labels out of the file.
        labels = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        outputs = {label: int(number) for number, label in labels.items()}
        if self.label in outputs or (self.label is None and len(outputs) == 1):
            return outputs.get(str(self.label), 0)
        raise InputError(
            f'{key}.label: say which label of "{self.model}" is the score: one of '
            f"{', '.join(outputs)}.{nearest(self.label or '', outputs)}"
        )

    def key(self, files: Files) -> str:
        """Of all that determines the scores, so that every filter by this model shares them."""
        settings = replace(self, batch_size=1)
        return fingerprint(
            [settings, files.model_fingerprint(self.model), declared_version("scorer")]
        )

    def of_shard(
        self, name: str, output: int | None, cache: Path, pool: Pool, shard: int
    ) -> NDArray[np.float64]:
        texts, scores = [document.text for document in shard_documents(pool, shard)], []
        with progress("Scoring", len(texts)) as advance:
            for first in range(0, len(texts), _SAVED_TOGETHER):
                some = texts[first : first + _SAVED_TOGETHER]
                folder = cache / xxh3_128_hexdigest(json.dumps(some).encode())
                cached(folder, partial(self._save, name, output, some))
                scores.append(np.load(folder / "scores.npy"))
                advance(len(some))
        return np.concatenate(scores)

    def _save(self, name: str, output: int | None, texts: list[str], folder: Path) -> None:
        np.save(folder / "scores.npy", self.of_texts(name, output, texts))

    def of_texts(self, name: str, output: int | None, texts: list[str]) -> NDArray[np.float64]:
        from data_interventions.text.scorer import load_scorer

        scorer = load_scorer(name, self.revision, self.precision, output)
        scores = scorer.scores(texts, self.batch_size)
        if not np.isfinite(scores).all():
            raise InputError(
                f'filter: "{self.model}" gave a score that is no number. Use precision: float32, '
                "or another model."
            )
        return scores
