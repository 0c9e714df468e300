"""Setting slices of held-out text beside what the runs have read: counts, and leads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from data_interventions.arrays import Floats, Mask
from data_interventions.corpus.exposure import Reading, Vocabulary, ngram_hashes
from data_interventions.corpus.leads import Search, search, whole
from data_interventions.operations.remove import spelt
from data_interventions.text.words import Hashes
from diagnostics.explain.attribution import focus_of, is_concentrated
from diagnostics.explain.slices import (
    IN_CONTEXT,
    Labels,
    frequencies,
    position,
    recurs,
    token_class,
)
from diagnostics.explain.text import Text
from pipeline.api.explain_records import Records

COUNTS = ["count", "exposures", "control_count", "control_exposures"]
_LEADS = ["kind", "slice", "id", "domain", "score", "exposures", "control_exposures"]
_LEADS += ["rewritten", "suspected", "hash", "text"]
_DOCUMENTS_ASKED, _ITEMS_ASKED, _LISTED, _EXCERPT = 8, 20, 5, 240
#: A suspect has this part of the best score on its side. The suspects are at most so many, and
#: hold at most this part of the tokens in which the two may differ.
_NEAR_THE_BEST, _MOST_SUSPECTS, _LARGEST_PART = 0.5, 1000, 0.5
#: Like text helps as a rule. The other side is suspected if its best score is so many times higher.
_AGAINST_THE_RULE = 1.5


@dataclass(frozen=True)
class Question:
    """A slice or an item, to find training text for."""

    kind: str
    slice: str
    #: Whether the condition does worse on it.
    is_worse: bool
    words: Mapping[int, float]
    #: The word to show a lead at.
    keyword: str
    #: Whether its leads are the suspects.
    accuses: bool


@dataclass(frozen=True, eq=False)
class Evidence:
    text: Text
    reading: Reading
    vocabulary: Vocabulary
    #: The most tokens to count in a run, and to search in all.
    tokens: int
    records: Records

    @cached_property
    def opens_word(self) -> Mask:
        text = self.text
        return (self.vocabulary.opens_word(text.tokens) | text.opens_passage) & text.opens_piece

    @cached_property
    def _words(self) -> Hashes:
        return ngram_hashes(self.text.tokens, self.opens_word)

    def counts(self, kinds: Mapping[str, Labels]) -> tuple[pd.DataFrame, float]:
        """`kind`, `slice` and `COUNTS` of those that have them, and the part that was counted."""
        opens, vocabulary = self.text.opens_piece, self.vocabulary
        spellings = map(tuple, np.split(self.text.tokens, np.flatnonzero(opens)[1:]))
        pieces = dict(zip(spellings, kinds["token"][opens], strict=True))
        longer = [piece for piece in pieces if len(piece) > 1]
        words, firsts = np.unique(self._words, return_index=True)
        ngrams = list(map(np.array, longer))
        counts = self.reading.counts(vocabulary, words, ngrams, recurs, self.tokens)
        of_text = counts.tokens.copy()
        of_text[vocabulary.prefix] = 0

        token_counts = np.load(self.records.pool.folder / "token_counts.npy")
        groups: list[tuple[str, Iterable[str], Floats]] = [
            ("token", [pieces[piece] for piece in longer], counts.ngrams),
            *(("token", [pieces[p]], counts.tokens[list(p)]) for p in pieces if len(p) == 1),
            ("word", kinds["word"][self.opens_word][firsts], counts.words),
            ("token_class", map(token_class, vocabulary.texts), of_text),
            ("frequency", frequencies(token_counts), of_text),
            ("position", map(position, range(len(counts.contexts))), counts.contexts.sum(1)),
            ("in_context", IN_CONTEXT, counts.contexts.sum(0)),
        ]
        rows: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros((2, 2)))
        for kind, labels in self.records.slices(self.reading.dataset, counts.documents).items():
            rows |= {(kind, label): np.zeros((2, 2)) for label in set(kinds[kind])}
            groups.append((kind, labels, counts.of_documents))
        for kind, own, values in groups:
            for label, value in zip(own, values, strict=False):  # a vocabulary may be padded
                rows[kind, label] += value
        table = [(*key, *value.ravel().round(2)) for key, value in rows.items()]
        return pd.DataFrame(table, columns=["kind", "slice", *COUNTS]), counts.part

    def questions(
        self,
        slices: pd.DataFrame,
        kinds: Mapping[str, Labels],
        changes: Floats,
        items: Sequence[tuple[str, str, bool, str]],
    ) -> list[Question]:
        """`items` has the benchmark, id, `is_worse` and text of those that moved.

        The suspects are the leads of a concentrated effect, or else of those items, or else of the
        documents that moved most.
        """
        focus = focus_of(slices)
        is_clear = is_concentrated(focus, changes.sum() / self.text.sizes.sum())
        moved = slices[slices["kind"] == ("passage" if "passage" in kinds else "document")]
        way = moved["contribution"].sum()
        moved = moved.sort_values("contribution", key=lambda c: -c if way > 0 else c)
        accused = (focus if is_clear else moved[: 0 if items else _DOCUMENTS_ASKED]).index
        asked = [*(focus if is_clear else focus[:1]).index, *moved.index[:_DOCUMENTS_ASKED]]
        owners, texts = np.cumsum(self.opens_word) - 1, kinds["word"][self.opens_word]
        words, firsts, members = np.unique(self._words, return_index=True, return_inverse=True)
        questions = []
        for index in dict.fromkeys(asked):
            kind, label, difference = slices.loc[index, ["kind", "slice", "difference"]]
            # Words weigh as much as they moved.
            own = changes * np.sign(difference) * np.equal(kinds[kind], np.array(label, object))
            weights = np.bincount(members[owners], own)
            query = dict(zip(words[weights > 0].tolist(), weights[weights > 0], strict=True))
            keyword = texts[firsts[weights.argmax()]]
            questions.append(
                Question(kind, label, difference > 0, query, keyword, index in accused)
            )
        for benchmark, item, is_worse, content in items[:_ITEMS_ASKED]:
            tokens = self.vocabulary.encode(content)
            hashes = ngram_hashes(tokens, self.vocabulary.opens_word(tokens)).tolist()
            query = dict.fromkeys(hashes, 1.0)
            name = f"{benchmark}/{item}"
            questions.append(Question("item", name, is_worse, query, content[:30], not is_clear))
        return [question for question in questions if question.words]

    def leads(
        self, questions: Sequence[Question], window_tokens: int
    ) -> tuple[pd.DataFrame, float]:
        """For each question its nearest texts, and its suspects; and the part that was searched."""
        found = search(self.reading, self.vocabulary, [q.words for q in questions], self.tokens)
        suspects = self._suspects(questions, found, window_tokens)
        rows, listed = [], set[int]()
        for question, (places, scores) in zip(questions, found.hits, strict=True):
            for rank, (place, score) in enumerate(zip(places.tolist(), scores, strict=True)):
                if rank < _LISTED or (
                    question.accuses and place in suspects and place not in listed
                ):
                    rows.append((question, place, score))
                    listed.add(place)
        if not rows:
            return pd.DataFrame(columns=_LEADS), found.part
        places = np.array([place for _, place, _ in rows])
        documents, dataset = found.texts.documents[places], self.reading.dataset
        texts = dataset.texts(whole(self.reading, documents))
        table = pd.DataFrame(
            {
                "kind": [question.kind for question, _, _ in rows],
                "slice": [question.slice for question, _, _ in rows],
                "score": [score for _, _, score in rows],
                "exposures": found.texts.times[places, 0],
                "control_exposures": found.texts.times[places, 1],
                "suspected": np.isin(places, list(suspects)),
                "hash": list(map(spelt, found.texts.hashes[places].tolist())),
                "text": [_excerpt(t, row[0].keyword) for t, row in zip(texts, rows, strict=True)],
            }
        )
        records = np.empty((len(rows), 3), object)
        for pool, at, local in dataset.split(documents):
            records[at, 0] = self.records.ids(pool, local)
            records[at, 1] = [pool.domains[n][1] for n in pool.column("domains")[local]]
            records[at, 2] = self.records.is_rewritten(pool)
        table[["id", "domain", "rewritten"]] = records
        return table[_LEADS].astype({"rewritten": bool}), found.part

    def _suspects(
        self, questions: Sequence[Question], found: Search, window_tokens: int
    ) -> set[int]:
        """All are of one side, since one condition is to take them out."""
        sides = (found.texts.times[:, 0] < found.texts.times[:, 1]).astype(int)
        side, nearness = None, dict[int, float]()
        for question, (places, scores) in zip(questions, found.hits, strict=True):
            if not (question.accuses and len(places)):
                continue
            best = [scores[sides[places] == one].max(initial=0) for one in (0, 1)]
            own = int(question.is_worse)
            own = 1 - own if best[1 - own] > _AGAINST_THE_RULE * best[own] else own
            side = own if side is None else side
            is_near = (sides[places] == side) & (scores >= _NEAR_THE_BEST * best[own])
            for place, score in zip(places[is_near].tolist(), scores[is_near], strict=True):
                nearness[place] = max(nearness.get(place, 0), score / best[own])
        if side is None:
            return set()
        ranked = np.array(sorted(nearness, key=lambda place: -nearness[place])[:_MOST_SUSPECTS])
        sizes = (
            self.reading.lengths(found.texts.documents[ranked]) * found.texts.times[ranked, side]
        )
        return set(ranked[np.cumsum(sizes) - sizes < _LARGEST_PART * window_tokens].tolist())


def _excerpt(text: str, keyword: str) -> str:
    start = max(min(text.find(keyword) - _EXCERPT // 3, len(text) - _EXCERPT), 0)
    end = start + _EXCERPT
    return "…" * bool(start) + text[start:end] + "…" * (end < len(text))
