"""A corpus is a view of pools: which documents a run reads, and in what order."""

from data_interventions.corpus.view import Corpus, open_corpus

__all__ = ["Corpus", "open_corpus"]
