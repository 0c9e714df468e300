"""Making a recipe: plan a run's corpus again, and note what each operation did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from data_interventions import arrays
from data_interventions.apply.batch import HALF, piece_key
from data_interventions.apply.recipe import (
    TOKENIZER,
    Cutoff,
    DecontaminateStep,
    DedupStep,
    FilterStep,
    Fingerprinted,
    FunctionStep,
    Recipe,
    ReplaceStep,
    ResampleStep,
    Sampled,
    encoded,
    group_name,
)
from data_interventions.apply.recipe import Step as Frozen
from data_interventions.arrays import Array, Floats, Ints
from data_interventions.config import Source
from data_interventions.corpus.context import Context, Event, Setting
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.fields import LENGTHS, values_of
from data_interventions.corpus.plan import Layer
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.shuffle import in_training_order
from data_interventions.corpus.target import real_sizes
from data_interventions.corpus.trunk import Position
from data_interventions.corpus.user_files import UserCode
from data_interventions.corpus.view import Corpus
from data_interventions.operations import is_users_class
from data_interventions.operations.custom import Function, Rewrite
from data_interventions.operations.filter import FAILS, Filter, groups_of
from data_interventions.pool.attributes import UNMIRRORED
from data_interventions.sources.documents import NO_ID, id_hash, record_id
from data_interventions.text.words import normalised
from shadows_core.errors import InputError
from shadows_core.hub import model_folder
from shadows_core.schema import plain

_CHECK = "it is a check of the study, and no way to make a corpus"
_BENCHMARK = "it adds texts to the steps of a run, and changes no record. Give them to your trainer"
#: Why an operation has no meaning for a whole corpus. Any other without a method has none either.
_REFUSED = {
    "placebo": _CHECK,
    "scramble": _CHECK,
    "align": _BENCHMARK,
    "insert": _BENCHMARK,
    "replace_rare_words": "it damages text to study frequency, by the counts of this one pool",
    "select_frequent": "it keeps just enough to fill this run. Filter by a function with `top`",
    "teacher_rewrite": (
        "rewriting a corpus takes an inference engine. Write the new texts with one, and test them "
        "with {op: replace}"
    ),
}
#: A share of a record that any piece of it reaches.
_ANY = 1e-12
_MIXING = ("balance", "mix", "reweight", "sample_mixture")


@dataclass(frozen=True)
class _Seen(Event):
    """What an operation was given, and what it gave."""

    offered: Any = None
    result: Any = None
    context: Any = None


@dataclass(frozen=True)
class _Watched(Step):
    #: The latest. An operation may be run several times, and the plan's events tell which counted.
    seen: list[_Seen] = field(default_factory=list, compare=False)

    def apply(self, draw: Draw, context: Context) -> Draw:
        result = super().apply(draw, context)
        self.seen[:] = [_Seen("seen", "", 0, offered=draw, result=result, context=context)]
        context.events.extend(self.seen)
        return result


@dataclass(frozen=True)
class Tested:
    """A run's corpus, and all that it was planned from."""

    condition: str
    seed: int
    layers: Sequence[Layer]
    position: Position
    setting: Setting
    corpus: Corpus
    #: The study's sources, by the names that the pool has for them.
    sources: dict[str, Source]


def freeze(tested: Tested, source: str | None = None) -> Recipe:
    """`source` names the one of several whose records the recipe is for."""
    before, layers = (_watched(some) for some in (tested.position.layers, tested.layers))
    window, steps = _in_force([*before, *layers], tested.condition)
    freezer = _Freezer(tested, source)
    methods = [
        freezer.method(step, is_baseline=step in (before or layers)[0].steps) for step in steps
    ]
    shape, setting = tested.corpus.shape, tested.setting
    plan = replace(tested.position, layers=before).plan(layers, shape, tested.seed, setting)
    again = Corpus(
        shape, in_training_order(plan.stream, shape, tested.seed), setting.registry.dataset
    )
    if _content(again) != _content(tested.corpus):
        raise InputError(
            f"The operations of {tested.condition} no longer give the corpus that it was tested "
            f"on. Run `dvc repro --force --single-item corpus@{tested.condition}-{tested.seed}`, "
            "and then the study."
        )
    counted = {step.key: event for step, event in plan.events if isinstance(event, _Seen)}
    last = None
    for step, method in zip(steps, methods, strict=True):
        if not step.seen:
            raise InputError(
                f"{tested.condition} only goes on with its trunk's data. Apply the trunk instead."
            )
        method(step, last := counted.get(step.key, step.seen[0]))
    freezer.decontaminate()
    is_mixture = len(tested.sources) > 1 or any(step.name in _MIXING for step in steps)
    run = last.result.cut(last.context.tokens) if last else again.stream
    return freezer.recipe(window, freezer.weights(run) if is_mixture else {})


def _watched(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    return tuple(
        replace(layer, steps=tuple(_Watched(**vars(step)) for step in layer.steps))
        for layer in layers
    )


def _in_force(layers: Sequence[Layer], condition: str) -> tuple[tuple[float, float], list[Any]]:
    """The window of the last operations, and all operations that act in it."""
    layers = [layer for layer in layers if layer.steps]
    (start, end), steps = layers[-1].window if layers else (0.0, 1.0), list[Step]()
    for layer in layers:
        if layer.window[0] <= start and end <= layer.window[1]:
            steps += layer.steps
        elif layer.window[0] < end and start < layer.window[1]:
            raise InputError(
                f"{layer.steps[0].key} acts in only a part of the window of {condition}, so no one "
                "corpus is what that read. Give the two the same window."
            )
    return (start, end), steps


def _content(corpus: Corpus) -> list[str]:
    hashes = corpus.dataset.gather(corpus.stream.documents, lambda pool: pool.column("hashes"))
    return [arrays.digest(hashes), arrays.digest(corpus.stream.ends.astype(np.int64))]


def cutoff_of(numbers: Floats, kept: Array) -> Cutoff:
    """For the highest numbers. If none was kept, a record must beat them all."""
    value = float(numbers[kept].min() if kept.any() else numbers.max())
    return Cutoff(value, float(kept[numbers == value].mean()))


def least_passing(shares: Floats, sizes: Floats) -> float:
    """The share from which whole records have as much text as the passing parts of all have."""
    order = np.argsort(-shares)
    edges, totals = np.r_[1.0, shares[order], 0.0], np.r_[0.0, np.cumsum(sizes[order])]
    counts = np.flatnonzero(np.diff(edges))  # records with one share stay or go together
    count = counts[np.abs(totals[counts] - shares @ sizes).argmin()]
    high, low = edges[count : count + 2].tolist()
    return HALF if low < HALF <= high else (low + high) / 2


def copies_at(rate: float, share: float = 1.0) -> dict[str, float]:
    """For each number of copies its part of the records, if `share` get `rate` on average."""
    whole, rest = divmod(round(rate, 9), 1)
    parts = {int(whole): 1 - rest, int(whole) + 1: rest}
    return {str(n): round(part * share, 9) for n, part in parts.items() if n and part}


class _Freezer:
    """Each method takes an operation's step and what it was seen to do, and adds to the recipe."""

    def __init__(self, tested: Tested, source: str | None) -> None:
        self.tested, self.registry, self.name = tested, tested.setting.registry, source
        self.steps, self.needs = list[Frozen](), list[Fingerprinted]()
        self.notes, self.arrays = list[str](), dict[str, str]()
        self._rewriters: list[str] = []
        #: The keys of all steps, and of those whose failed pieces a later rewrite leaves out.
        self._keys_seen, self._trimmed = list[str](), set[str]()
        sources = tested.sources
        if source is not None and source not in sources:
            raise InputError(f'--source: the study has no "{source}". Give {" or ".join(sources)}.')
        own = [one for name, one in sources.items() if source in (name, None)]
        if len({replace(one, paths=(), weight=1.0) for one in own}) > 1:
            raise self._needs_source("are read in different ways")
        self.source = replace(own[0], paths=tuple(p for one in own for p in one.paths), weight=1.0)
        if self.source.reader == "tokens":
            raise InputError("The study reads token files, which have no records. Give it text.")
        pool = self.registry.main
        #: The domains of the pool that are of this source, with one place for each name.
        self.labels: dict[str, int] = {}
        self._places = [
            self.labels.setdefault(normalised(name), len(self.labels))
            if source in (own, None)
            else -1
            for own, name in pool.domains
        ]
        #: For each of them: the share that the steps so far have kept, and of how many records.
        self.kept, self.judged = np.ones(len(self.labels)), np.full(len(self.labels), np.inf)
        #: How much more of each domain the real corpus has than the pool.
        target = tested.setting.target
        self._scales = real_sizes(pool, target.sizes if target else {}) / pool.domain_tokens
        #: How the steps have changed the tokens of each label, and then of other sources.
        self._growth = np.ones(len(self.labels) + 1)

    def _needs_source(self, cause: str) -> InputError:
        return InputError(
            f"The study's sources {cause}. Apply the condition to each in turn, with --source "
            f"{' or '.join(self.tested.sources)}."
        )

    def method(self, step: Step, is_baseline: bool) -> Callable[[Step, _Seen], None]:
        """It refuses before any work is done."""
        settings, name = vars(step.operation), step.name
        methods: dict[str, Callable[[Step, _Seen], None]] = {
            "balance": partial(self._balance, is_baseline),
            "dedup": self._dedup,
            "filter": self._filter,
            "mix": self._mix,
            "random_removal": self._random_removal,
            "repeat": self._repeat,
            "replace": self._replace,
            "reweight": self._reweight,
            "sample_mixture": self._reweight,
        }
        is_function = isinstance(step.operation, Function)
        judges = is_function or name in ("dedup", "filter", "replace")
        earlier = list(self._rewriters)
        if name == "replace" or isinstance(step.operation, Rewrite):
            self._rewriters.append(name)
        if isinstance(step.operation, Rewrite):
            self._trimmed.update(self._keys_seen)
        self._keys_seen.append(step.key)
        if (judges and "replace" in earlier) or (name == "replace" and earlier):
            cause = "it would act on new text that has no record. Put it before the new text"
        elif is_function:
            return self._function
        elif name == "replace" and settings["source"].reader != "files":
            cause = "its twins are no files. Download them, and give their paths"
        elif is_users_class(step.operation):
            cause = "a class of your own may look at all documents at once. Make it a function"
        elif name == "repeat" and settings["skew"]:
            cause = "with skew, a document's copies depend on the size of this run"
        elif name == "reweight" and settings["to"]:
            cause = "its weights change during training. Test each end as a condition of its own"
        elif name in methods:
            return methods[name]
        else:
            cause = _REFUSED.get(name, "it acts on the documents of this study alone")
        raise InputError(f"{step.key}: {name} cannot be applied to a corpus, since {cause}.")

    def _groups(self, documents: Ints) -> Ints:
        """Places in `labels`; the one after the last for text of another source."""
        places = np.full(len(self.registry.domain_names), -1)
        places[: len(self._places)] = self._places
        return arrays.take(places % (len(self.labels) + 1), self.registry.domains(documents))

    def _by_label(self, documents: Ints, weights: Array) -> Floats:
        count = len(self.labels)
        return arrays.bincount(self._groups(documents), weights, count + 1)[:count]

    def _keys(self, documents: Ints, context: Context) -> Array:
        """The `piece_key` of each of these different, ascending documents."""
        found = context.documents(Draw(documents, self.registry.lengths(documents)))
        name = self.source.id_field
        return np.fromiter((piece_key(d.text, record_id(d.fields, name)) for _, d in found), "u8")

    def _list(self, step: Step, name: str, documents: Ints, context: Context) -> None:
        keys = self._keys(np.unique(self.registry.unwritten(documents)), context)
        self.arrays[f"{step.key}.{name}"] = encoded(np.unique(keys))

    def _passing(
        self, step: Step, offered: Draw, kept: Array, context: Context
    ) -> dict[str, float]:
        """Count what a step kept piece by piece, and find what keeps as much in whole records."""
        firsts, members = arrays.distinct(self.registry.records(offered.documents))
        shares = np.bincount(members, kept) / np.bincount(members)
        is_split, least = (shares > 0) & (shares < 1), {}
        if step.key in self._trimmed:
            least, shares = dict.fromkeys(self.labels, _ANY), np.ceil(shares)
        elif is_split.any():
            own = np.flatnonzero(is_split[members])
            own = own[np.argsort(offered.documents[own])]
            found = context.documents(Draw(offered.documents[own], offered.lengths[own]))
            lengths = np.fromiter((len(document.text) for _, document in found), np.float64)
            sizes, passed = (
                np.bincount(members[own], n, len(firsts)) for n in (lengths, lengths * kept[own])
            )
            shares[is_split] = passed[is_split] / sizes[is_split]
            groups = self._groups(offered.documents[firsts])
            for name, place in self.labels.items():
                if (some := is_split & (groups == place)).any():
                    least[name] = least_passing(shares[some], sizes[some])
                    shares[some] = shares[some] >= least[name]
            same = np.average(shares, weights=np.bincount(members, offered.lengths * kept))
            self.notes.append(
                f"{step.key} kept only a part of {is_split.sum():,} of the sample's "
                f"{len(shares):,} records. Records stay whole, so those of which most passed stay, "
                f"up to as much text as the study kept. They hold {same:.0%} of the text that it "
                "kept. To test just what is applied, use a filter with `unit: record`."
            )
        self._count_kept(offered, kept, shares)
        return least

    def _count_kept(self, offered: Draw, kept: Array, parts: Array | None = None) -> None:
        """A record counts by its entry in `parts`, or else by the share of it that was kept."""
        firsts, members = arrays.distinct(self.registry.records(offered.documents))
        if parts is None:
            parts = np.bincount(members, offered.lengths * kept) / np.bincount(
                members, offered.lengths
            )
        records = self._by_label(offered.documents[firsts], np.ones(len(firsts)))
        has_some = (records > 0) & (self.kept > 0)
        before, after = (self._by_label(offered.documents, offered.lengths * k) for k in (1, kept))
        self._growth[:-1][has_some] *= after[has_some] / before[has_some]
        self.judged[has_some] = np.minimum(self.judged, records / self.kept.clip(1e-300))[has_some]
        self.kept[has_some] *= (self._by_label(offered.documents[firsts], parts) / records.clip(1))[
            has_some
        ]

    def _need(self, name: str, settings: dict[str, Any] | None) -> None:
        opened = () if settings is None else tuple(UserCode(name, settings).opened_files())
        need = Fingerprinted(name, "", settings, opened)
        self.needs.append(replace(need, fingerprint=need.now(self.registry.execution.files)))

    def _filter(self, step: Step, seen: _Seen) -> None:
        own: Filter = step.operation  # type: ignore[assignment]
        offered, context = seen.offered.distinct(), seen.context
        kept = arrays.isin(offered.documents, seen.result.documents)
        settings = {k: v for k, v in plain(own).items() if v != plain(getattr(Filter, k))}
        if own.function:
            self._need(own.function, own.arguments or {})
        if own.model:
            settings |= self._scorer(step, own, offered, context)
        frozen = FilterStep("filter", step.key, settings)
        if own.fraction is not None and own.fraction < 1:
            frozen = self._with_cutoffs(frozen, step, offered, kept, context)
        if own.unit == "document" and normalised(own.field or "text") in ("text", *LENGTHS):
            frozen = replace(frozen, passing=self._passing(step, offered, kept, context))
        else:
            self._count_kept(offered, kept)
            records = self.registry.records(offered.documents)
            # Most cut-offs fall within one record.
            if (tied := len(np.intersect1d(records[kept], records[~kept]))) > len(self.labels):
                self.notes.append(
                    f"{step.key} kept only a part of {tied:,} of the sample's records, which tie "
                    "at a cut-off. They stay whole, so the sample's own shards keep more than was "
                    "tested. To test just what is applied, give the filter `unit: record`."
                )
        self.steps.append(frozen)

    def _scorer(self, step: Step, own: Filter, offered: Draw, context: Context) -> dict[str, str]:
        registry, name = self.registry, str(own.model)
        documents = offered.documents
        if own.unit == "record":
            pools = registry.dataset.holding(registry.unwritten(documents))
            documents = Draw.join(*(registry.add(pool) for pool, _ in pools)).documents
            for file in TOKENIZER:
                content = np.fromfile(registry.main.tokenizer / file, np.uint8)
                self.arrays[f"tokenizer.{file}"] = encoded(content)
        scores = replace(own, unit="document").scores(documents, context)
        keys, firsts = np.unique(self._keys(documents, context), return_index=True)
        self.arrays[f"{step.key}.scored"] = encoded(keys)
        self.arrays[f"{step.key}.scores"] = encoded(scores[firsts])
        if registry.execution.files.model_fingerprint(name):
            self._need(name, None)
            return {}
        return {"revision": model_folder(name, own.revision).name}  # named after its commit

    def _with_cutoffs(
        self, frozen: FilterStep, step: Step, offered: Draw, kept: Array, context: Context
    ) -> FilterStep:
        own, registry = frozen.filter, self.registry
        judged = step.operation.judge(offered, context)  # type: ignore[attr-defined]
        is_ranked = (judged["verdict"] != FAILS) & ~np.isnan(judged["number"])
        groups = np.zeros(len(offered), np.uint64)
        if own.per:
            groups = registry.measure(
                offered.documents, ["groups", own.per], partial(groups_of, own.per)
            )
            is_ranked &= (groups != 0) | (own.missing != "drop")
        sign = 1 if own.top else -1
        documents, numbers = offered.documents[is_ranked], sign * judged["number"][is_ranked]
        kept, groups = kept[is_ranked], groups[is_ranked]
        if not len(documents):
            raise InputError(f"{step.key} ranked no document, so it has no cut-off. Remove it.")
        units = registry.records(documents) if own.unit == "record" else documents
        is_unit = arrays.marks(len(units), arrays.distinct(units)[0])
        order = np.argsort(groups, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        cutoffs, is_tied = [], np.zeros(len(documents), bool)
        for part in parts:
            ranked = part[is_unit[part]]
            cutoffs.append(cutoff := cutoff_of(numbers[ranked], kept[ranked]))
            is_tied[part] = numbers[part] == cutoff.value
        self._list(step, "ties_kept", documents[is_tied & kept], context)
        self._list(step, "ties_dropped", documents[is_tied & ~kept], context)

        def signed(cutoff: Cutoff) -> Cutoff:
            return replace(cutoff, value=sign * cutoff.value)

        if not own.per:
            return replace(frozen, cutoff=signed(cutoffs[0]))
        examples = documents[[part[0] for part in parts]]
        values = values_of(own.per, context.read(Draw(examples, registry.lengths(examples))))
        named = dict(sorted(zip(map(group_name, values), map(signed, cutoffs), strict=True)))
        best = np.sort(numbers[is_unit])[::-1]
        overall = cutoff_of(
            best, np.arange(len(best)) < round(float(own.fraction or 1) * len(best))
        )
        return replace(frozen, cutoff=signed(overall), cutoffs=named)

    def _function(self, step: Step, seen: _Seen) -> None:
        code: UserCode = vars(step.operation)["code"]
        self._need(code.name, dict(code.settings))
        frozen = FunctionStep("function", step.key, {"op": code.name, **code.settings})
        if isinstance(step.operation, Rewrite):
            self.decontaminate()
            # It was given only as many documents as the run needed, and took them from the front.
            done = self.registry.unwritten(seen.result.documents)
            kept = arrays.isin(self.registry.unwritten(seen.offered.documents), done)
            end = np.flatnonzero(kept)[-1] + 1
            self._count_kept(seen.offered[:end], kept[:end])
        else:
            offered = seen.offered.distinct()
            kept = arrays.isin(offered.documents, seen.result.documents)
            frozen = replace(frozen, passing=self._passing(step, offered, kept, seen.context))
        self.steps.append(frozen)

    def _replace(self, step: Step, seen: _Seen) -> None:
        self.decontaminate()
        self.steps.append(ReplaceStep("replace", step.key, **vars(step.operation)))
        if vars(step.operation)["missing"] == "drop":
            offered, left = seen.offered.distinct(), self.registry.records(seen.result.documents)
            kept = arrays.isin(self.registry.records(offered.documents), left)
            self._count_kept(offered, kept)

    def _dedup(self, step: Step, seen: _Seen) -> None:
        settings = {name: value for name, value in plain(step.operation).items() if value}
        self.steps.append(DedupStep("dedup", step.key, settings))
        dropped = seen.offered[~arrays.isin(seen.offered.documents, seen.result.documents)]
        self._list(step, "dropped", dropped.documents, seen.context)
        found = seen.context.documents(dropped)
        ids = {id_hash(record_id(one.fields, self.source.id_field)) for _, one in found}
        if settings.get("method", "exact") == "exact" and "field" not in settings:
            ids.discard(NO_ID)  # nothing tells such copies apart
        self.arrays[f"{step.key}.dropped_ids"] = encoded(np.array(sorted(ids), np.uint64))

    def _resample(self, step: Step, copies: dict[str, float], domains: dict[str, Any]) -> None:
        self.steps.append(frozen := ResampleStep("resample", step.key, copies, domains))
        for place, shares in enumerate(map(frozen.shares, self.labels)):
            self.kept[place] *= min(sum(shares.values()), 1)
            self._growth[place] *= sum(int(times) * share for times, share in shares.items())

    def _random_removal(self, step: Step, seen: _Seen) -> None:
        self._resample(step, copies_at(1 - vars(step.operation)["fraction"]), {})

    def _repeat(self, step: Step, seen: _Seen) -> None:
        times, share, domains = (vars(step.operation)[key] for key in ("times", "share", "domains"))
        copies = copies_at(times, share / times)
        if share < 1:
            copies["1"] = round(copies.get("1", 0) + 1 - share, 9)
        if not domains:
            self._resample(step, copies, {})
            return
        own = dict.fromkeys(map(normalised, domains), copies)
        self._resample(
            step, {"1": 1.0}, own | {"": {}} if vars(step.operation)["missing"] == "drop" else own
        )

    def _reweight(self, step: Step, seen: _Seen) -> None:
        """The result is as large as it can be with no text repeated more than in the run."""
        registry, count = self.registry, len(self.registry.domain_names)
        by_source = vars(step.operation)["by"] == "source"
        if by_source and self.name is None and len(self.tested.sources) > 1:
            raise self._needs_source("have weights of their own")
        names = [own if by_source else normalised(name) for own, name in registry.domain_names]
        keys, groups = np.unique(names, return_inverse=True)

        def tokens(draw: Draw) -> Floats:
            return arrays.bincount(registry.domains(draw.documents), draw.lengths, count)

        offered, taken = (np.bincount(groups, tokens(d)) for d in (seen.offered, seen.result))
        passes = taken / offered.clip(1)
        if not seen.context.is_offered_all:
            # An offer without the text of other steps has other proportions than the corpus.
            pool, scale = registry.main, np.zeros(count)
            scale[: len(pool.domains)] = (
                pool.domain_tokens * self._scales * self._growth[self._places]
            )
            offered = np.where((sizes := np.bincount(groups, scale)) > 0, sizes, offered)
        rates = taken / offered.clip(1)
        rates *= max(passes.max(), 1) / rates.max()
        found = dict(zip(keys.tolist(), map(copies_at, rates.tolist()), strict=True))
        if by_source:
            self._resample(step, found[self.name or next(iter(self.tested.sources))], {})
        else:
            self._resample(step, {}, found)

    def _balance(self, is_baseline: bool, step: Step, seen: _Seen) -> None:
        if self.registry.clusters and not is_baseline:
            raise InputError(
                f"{step.key}: balance cannot be applied to a corpus without domains, since no "
                "trainer can weigh its clusters. Label the records, and set source.domain_field."
            )
        if vars(step.operation)["missing"] == "drop":
            self._resample(step, {"1": 1.0}, {"": {}})
        self.notes.append(
            f"{step.key}: balance sets how much of each "
            f"{'cluster' if self.registry.clusters else 'domain'} a run reads, and drops none."
        )

    def _mix(self, step: Step, seen: _Seen) -> None:
        self.notes.append(
            f'{step.key}: the text of "{vars(step.operation)["name"]}" is not copied. Give it to '
            "your trainer, with its share in the lists of weights."
        )

    def decontaminate(self) -> None:
        """It comes late, where it has less to read. Held-out text is no benchmark."""
        setting = self.tested.setting
        if not (overlap := setting.overlap):
            return
        kept = [n for n in overlap.targets if n.startswith("heldout_") or n in setting.kept_overlap]
        numbers = [number for number, name in enumerate(overlap.targets) if name not in kept]
        if numbers:
            finder, names = overlap.finder(), tuple(n for n in overlap.targets if n not in kept)
            for name, table in (("patterns", finder.patterns), ("parts", finder.parts)):
                own = table[np.isin(table["target"], numbers)]
                self.arrays[f"decontamination.{name}"] = encoded(own)
            key = f"decontamination.{len(self.steps)}"
            words = (overlap.ngram, finder.min_words)
            self.steps.append(DecontaminateStep("decontaminate", key, names, *words))

    def weights(self, run: Any) -> dict[str, float]:
        names = self.registry.domain_names
        tokens = arrays.bincount(self.registry.domains(run.documents), run.lengths, len(names))
        has_one_source = len({own for (own, _), n in zip(names, tokens, strict=True) if n}) == 1
        labels = [name if has_one_source else f"{own}/{name}".rstrip("/") for own, name in names]
        shares = zip(labels, (tokens / tokens.sum()).tolist(), strict=True)
        weights = {label: share for label, share in sorted(shares) if share}
        return weights if len(weights) > 1 else {}

    def recipe(self, window: tuple[float, float], weights: dict[str, float]) -> Recipe:
        pool = self.registry.main
        firsts = np.flatnonzero(arrays.is_new(pool.column("records")))
        records = self._by_label(firsts, np.ones(len(firsts)))
        real = self._by_label(firsts, self._scales[pool.column("domains")[firsts]])
        columns = zip(records, self.kept, self.judged, real / real.sum(), strict=True)
        sample = [
            Sampled(int(count), float(kept), int(min(count, judged)), float(share))
            for count, kept, judged, share in columns
        ]
        if window != (0, 1):
            self.notes.append(
                f"It was tested from {window[0]:.0%} to {window[1]:.0%} of training. The result is "
                "the corpus for that part."
            )
        return Recipe(
            self.tested.condition,
            self.tested.seed,
            window,
            tuple(self.notes),
            self.source,
            pool.manifest["document_bytes"],
            tuple(self.steps),
            weights,
            dict(zip(self.labels, sample, strict=True)),
            tuple(self.needs),
            any(
                "joined_domain" in n
                for s, n in pool.manifest["sources"].items()
                if self.name in (s, None)
            ),
            bool(pool.attributes and (pool.attributes / UNMIRRORED).exists()),
            self.arrays,
        )
