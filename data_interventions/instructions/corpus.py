"""One fine-tuning run's examples: which it sees, its view, and the tables that prove it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from data_interventions.arrays import Ints
from data_interventions.instructions.budget import Rows, exactly, lay_out, token_budget
from data_interventions.instructions.removal import Removal, earlier_copies
from data_interventions.instructions.store import Examples
from data_interventions.instructions.view import write_view
from data_interventions.instructions.writer import PROMPTS
from data_interventions.tables import Row
from data_interventions.text.statistics import entropy
from shadows_core.atomic import atomic_folder
from shadows_core.errors import InputError

_SPARE = 1024


@dataclass(frozen=True)
class Selection:
    """Examples by their position in the data."""

    #: In the order of training; an example is here once for each pass that reaches it.
    consumed: Ints
    #: The same with nothing removed.
    before: Ints
    removed: Ints
    #: Unused examples whose prompts do not repeat among the used ones.
    reserve: Ints


def select(
    sizes: Ints, prompts: Ints, budget: int, removal: Removal | None, seed: int
) -> Selection:
    """Examples with exactly `budget` tokens. Only when none are left does a further pass begin."""
    drawn = np.random.default_rng([seed, 0]).permutation(len(sizes))
    before = _fill(drawn, sizes, budget, seed)
    is_used = np.isin(drawn, before)
    used, unused = drawn[is_used], drawn[~is_used]
    uses = np.bincount(prompts[used], minlength=prompts.max() + 1)
    reserve = unused[uses[prompts[unused]] <= 1]
    # Each prompt once, before any comes again.
    copies = earlier_copies(prompts[reserve]) + uses[prompts[reserve]]
    reserve = reserve[np.argsort(copies, kind="stable")]
    if removal is None:
        return Selection(before, before, used[:0], reserve)
    gone = removal.removed(prompts[used], np.random.default_rng([seed, 1]))
    consumed = _fill(np.concatenate([used[~gone], reserve]), sizes, budget, seed)
    return Selection(consumed if gone.any() else before, before, used[gone], reserve)


def _fill(offered: Ints, sizes: Ints, budget: int, seed: int) -> Ints:
    """The first of `offered` that fill the budget, in as many passes as it takes, each shuffled."""
    count = budget // int(sizes[offered].sum()) + 2 + _SPARE // len(offered)
    rng = np.random.default_rng([seed, 2])
    candidates = np.concatenate([offered, *(rng.permutation(offered) for _ in range(count - 1))])
    chosen = exactly(sizes[candidates], budget)
    examples, passes = candidates[chosen], chosen // len(offered)
    # An example keeps its place in the first pass whatever else is removed, which pairs the runs.
    places = np.random.default_rng([seed, 3]).random(len(sizes))[examples]
    order = np.lexsort((np.where(passes == 0, places, chosen), passes))
    consumed: Ints = examples[order]
    return consumed


_PROMPTS_SHOWN = 12
#: Below this distance between the prompts' shares, a removal has left them as they were.
_SAME_SHARES = 0.05


def token_rows(store: Examples, consumed: Ints, rows: Rows) -> tuple[Row, Row]:
    """The run's row of `corpora.csv`, and the token counts of its row of `refills.csv`."""
    first_with: dict[str, int] = {}  # equal examples count as one, whichever record they came from
    originals = [first_with.setdefault(_content(store, n), n) for n in consumed.tolist()]
    distinct, exposures = np.unique(originals, return_counts=True)
    each = [store.tokens(example)[1:] for example in distinct]
    tokens, weights = np.concatenate(each), np.repeat(exposures, list(map(len, each)))
    corpus = {
        "tokens": rows.positions,
        "unique_tokens": len(tokens),
        "max_exposures": int(exposures.max()),
        "unigram_entropy": entropy(np.bincount(tokens["id"], weights)),
        "window_tokens": rows.positions,
    }
    return corpus, {
        "steps": rows.steps,
        "tokens": rows.positions,
        "example_tokens": int(weights.sum()),
        "padding_tokens": rows.positions - int(weights.sum()),
        "response_tokens": int(weights[tokens["counts"]].sum()),
    }


def _content(store: Examples, example: int) -> str:
    image = store.image(example)
    pixels = b"" if image is None else image.tobytes()
    return xxh3_128_hexdigest(store.tokens(example).tobytes() + pixels)


def refill_row(selection: Selection, prompts: Ints, removal: Removal | None) -> Row:
    """`examples` is the sum of `kept`, `from_reserve` and `from_extra_passes`."""
    consumed = selection.consumed
    distinct, exposures = np.unique(consumed, return_counts=True)
    before = np.unique(selection.before)
    kept = int(np.isin(distinct, before).sum())
    moved = _distance(prompts[before], prompts[distinct])
    is_aimed = removal is not None and removal.op == "remove_repeated_prompts"
    # Removal evens the shares out. If the data's are even, only chance and a refill move them.
    by_chance = kept == len(distinct) and _distance(prompts, np.unique(prompts)) < _SAME_SHARES
    row: Row = {
        "examples": len(consumed),
        "removed": len(selection.removed),
        "kept": kept,
        "from_reserve": len(distinct) - kept,
        "from_extra_passes": len(consumed) - len(distinct),
        "reserve": len(selection.reserve),
        "passes": len(consumed) / len(distinct),
        "max_exposures": int(exposures.max()),
        "distinct_prompts": len(np.unique(prompts[distinct])),
        "shares_moved": moved,
        "shares_unmoved": is_aimed and (moved < _SAME_SHARES or by_chance),
    }
    most_before, most_after = (int(np.bincount(prompts[e]).max()) for e in (before, distinct))
    notices = list(_notices(row, removal))
    if is_aimed and most_after > most_before:
        notices.append(
            f"The reserve has few prompts, so the refill brings one of them {most_after:,} times, "
            f"more often than any came before removal ({most_before:,}). This run has other "
            "duplicates, and not fewer. Add examples with prompts of their own."
        )
    return row | {"notice": " ".join(notices)}


def _distance(ours: Ints, theirs: Ints) -> float:
    """The total variation between two sets of prompts: the share that would have to move."""
    size = max(ours.max(), theirs.max()) + 1
    a, b = (np.bincount(prompts, minlength=size) / len(prompts) for prompts in (ours, theirs))
    return float(np.abs(a - b).sum() / 2)


def _notices(row: Row, removal: Removal | None) -> Iterator[str]:
    if row["shares_unmoved"]:
        yield (
            f"Removal leaves the prompts' shares as they were, but for chance (they move by "
            f"{row['shares_moved']:.1%}), as when all are equally frequent or few repeat, so this "
            "run does not test duplication. Add examples with other prompts."
        )
    if row["from_extra_passes"]:
        cause = "The reserve is too small" if row["reserve"] else "There is no reserve"
        yield (
            f"{cause if removal else 'The data is smaller than the budget'}, so the run makes "
            f"{row['passes']:.2f} passes: {row['from_extra_passes']:,} of its "
            f"{row['examples']:,} examples have been seen before."
        )


def prompt_rows(selection: Selection, prompts: Ints, texts: Sequence[str]) -> Iterator[Row]:
    """The most repeated prompts before removal, and then all others together, with no rank."""
    before, after = (
        np.bincount(prompts[examples], minlength=len(texts))
        for examples in (selection.before, selection.consumed)
    )
    order = np.argsort(-before, kind="stable")
    shown = min(_PROMPTS_SHOWN, int(np.count_nonzero(before)))
    groups = [(rank + 1, texts[order[rank]], order[rank : rank + 1]) for rank in range(shown)]
    for rank, text, numbers in [*groups, (None, "", order[shown:])]:
        row: Row = {"rank": rank, "prompt": " ".join(text.replace("\0", " ").split())}
        for when, counts in (("before", before), ("after", after)):
            total = int(counts[numbers].sum())
            row |= {f"examples_{when}": total, f"share_{when}": total / counts.sum()}
        yield row


@dataclass(frozen=True)
class FineTuningCorpus:
    #: Each example that the run sees, by its number in the store.
    consumed: Ints
    tables: dict[str, list[Row]]


def build_fine_tuning_corpus(
    store: Examples, rows: Rows, fill: float | None, removal: Removal | None, seed: int, view: Path
) -> FineTuningCorpus:
    """Write the view. Examples that are too long for a row are left out, and counted."""
    # A row with no image of its own needs room for a blank one.
    needed = store.sizes + store.tokens_an_image * (store.index["image"] < 0)
    if (needed > store.sizes).any():  # which a packed row would not leave
        rows = replace(rows, packed=False)
    usable = np.flatnonzero(needed <= rows.sequence_length)
    if not len(usable):
        raise InputError(
            f"Every example is longer than tuning.training.sequence_length "
            f"({rows.sequence_length}); the shortest needs {needed.min()}. Raise it."
        )
    sizes, prompts = store.sizes[usable], store.index["prompt"][usable]
    selection = select(sizes, prompts, token_budget(sizes, prompts, rows, fill), removal, seed)
    if removal and not len(selection.removed):
        raise InputError(
            f"{removal.op} would remove nothing, as too few prompts repeat among the "
            f"{len(np.unique(selection.before)):,} examples of a run. Set instructions.near=0.8 "
            "to count nearly equal ones, or drop the fine-tuning run."
        )
    consumed = usable[selection.consumed]
    with atomic_folder(view) as scratch:
        write_view(scratch, store, rows, consumed, lay_out(sizes[selection.consumed], rows))

    summary, tokens = token_rows(store, consumed, rows)
    too_long = {"available": len(usable), "too_long": len(needed) - len(usable)}
    texts = PROMPTS.read(store.folder / "prompts.json")["prompts"]
    tables = {
        "corpora": [summary],
        "refills": [tokens | too_long | refill_row(selection, prompts, removal)],
        "prompts": list(prompt_rows(selection, prompts, texts)),
    }
    return FineTuningCorpus(consumed, tables)
