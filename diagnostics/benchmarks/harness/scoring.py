"""Score harness tasks: their prompts, filters and metrics, around our engine."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.generation import generate_and_score
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Generated, Likelihood, Prompt, Request
from diagnostics.benchmarks.frozen import OTHER_WORDINGS, Frozen
from diagnostics.benchmarks.harness.documents import Document, encode_task
from diagnostics.benchmarks.harness.metrics import Judged, combined_scores, task_scores
from diagnostics.benchmarks.harness.questions import item_id, kind_of
from diagnostics.benchmarks.harness.tasks import Tasks, explained
from diagnostics.benchmarks.result_files import Metric, metric_name
from diagnostics.benchmarks.scoring.choices import ChoiceScorer, continuous_measures
from diagnostics.benchmarks.scoring.matching import after_reasoning, sample_measures
from diagnostics.benchmarks.scoring.outcomes import Measure, Outcome, Result
from shadows_core.errors import InputError


class HarnessScorer:
    """Builds and tokenises the tasks' requests once, for any number of checkpoints."""

    def __init__(self, tasks: Tasks, frozen: Frozen, encoder: Encoder) -> None:
        self._tasks, self._config, self._encoder = tasks, frozen.config, encoder
        samples: dict[str, set[int]] = defaultdict(set)
        for item in frozen.items if frozen.is_sample else ():
            name, _, index = item.id.rpartition("/")
            samples[name].add(int(index))
        with explained(frozen.config.task or ""):
            self._documents = {
                name: encode_task(task, frozen.config, encoder, sorted(samples[task.task_name]))
                for name, task in tasks.leaves.items()
            }
        every = [document for documents in self._documents.values() for document in documents]
        self._requests = list(
            dict.fromkeys(r for d in every for r in (*d.requests, *d.key_requests))
        )
        self._workload = Workload(self._requests, encoder.context)
        self._prompts = [prompt for document in every for prompt in document.prompts]
        self._references = {d.prompts[0]: d.key_requests[0] for d in every if d.prompts and d.key}
        # The trained wording has neither examples nor a chat template, so the shadow has none.
        self._shadow = ChoiceScorer(frozen.items, encoder, chat=False, accuracy=False)

    def __call__(self, model: Model) -> Result:
        tokenizer = self._encoder.tokenizer
        answers, known = generate_and_score(model, tokenizer, self._prompts, self._references)
        likelihoods = dict(zip(self._requests, self._workload.score(model, known), strict=True))
        texts = dict(zip(self._prompts, answers, strict=True))
        shadow = self._shadow(model, likelihoods)
        with explained(self._config.task or ""):
            judged = {name: self._judge(name, likelihoods, texts) for name in self._documents}
            stock = {name: task_scores(self._tasks.leaves[name], j) for name, j in judged.items()}
            scores = combined_scores(stock, self._tasks.group)

        outcomes = {each.outcome.id: each.outcome for task in judged.values() for each in task}
        reworded = [outcome for outcome in shadow if outcome.form in OTHER_WORDINGS]
        for outcome in shadow:
            if outcome.form not in OTHER_WORDINGS:
                outcomes[outcome.id] = outcome.merged(outcomes[outcome.id])
        ours = Result.of([*outcomes.values(), *reworded])
        taken = {score.metric for score in scores}
        return replace(ours, scores=[*scores, *(s for s in ours.scores if s.metric not in taken)])

    def _judge(
        self,
        name: str,
        likelihoods: Mapping[Request, Likelihood],
        texts: Mapping[Prompt, Generated],
    ) -> list[Judged]:
        task, documents = self._tasks.leaves[name], self._documents[name]
        # First the task's own decoding, then each sample in its place.
        stock, *samples = (
            list(_metrics(task, documents, likelihoods, texts, sample))
            for sample in (None, *range(self._config.samples))
        )
        judged = []
        for at, (document, values) in enumerate(zip(documents, stock, strict=True)):
            measures = self._continuous(document, likelihoods)
            if samples and document.generated:
                verdicts = [_verdict(name, sample[at]) for sample in samples]
                measures |= sample_measures(verdicts, self._config.pass_at, document.chance)
            details: dict[str, Any] = {
                metric_name(metric, values): v for metric, v in values.items()
            }
            details["label"] = document.key.label if document.key else None
            asked = document.requests or document.key_requests
            details["loglikelihoods"] = [likelihoods[request].total for request in asked]
            if document.prompts:
                details["generated"] = [texts[prompt].text for prompt in document.prompts]
            outcome = Outcome(
                id=item_id(task, document.index),
                measures=measures,
                kind=kind_of(task, document.doc, self._config),
                truncated=any(r.truncated for r in asked)
                or any(p.truncated for p in document.prompts),
                straddled=any(request.straddled for request in asked),
                unfinished=any(texts[prompt].unfinished for prompt in document.prompts),
                details=details,
            )
            judged.append(Judged(outcome, values, document.chance))
        return judged

    def _continuous(
        self, document: Document, likelihoods: Mapping[Request, Likelihood]
    ) -> dict[str, Measure]:
        scored = [likelihoods[request] for request in document.key_requests]
        vocabulary = self._encoder.vocabulary
        if key := document.key:
            return continuous_measures(scored, key.label, key.pairs[key.label][1], vocabulary)
        if scored and (prompt := document.generated[0][0].args[0]):
            bits = continuous_measures(scored, 0, prompt, vocabulary)["bits_per_byte"]
            return {"prompt_bits_per_byte": bits}
        return {}


def _metrics(
    task: Any,
    documents: Sequence[Document],
    likelihoods: Mapping[Request, Likelihood],
    texts: Mapping[Prompt, Generated],
    sample: int | None,
) -> Iterator[dict[Metric, Any]]:
    """Hand the task our responses, and yield what it makes of each document."""
    for document in documents:
        for instance, request in zip(document.scored, document.requests, strict=True):
            found = likelihoods[request]
            is_pair = instance.request_type == "loglikelihood"
            instance.resps = [
                (found.total, found.greedy) if is_pair else found.total
            ] * instance.repeats
        for instance, repeats, samples in document.generated:
            prompts = repeats if sample is None else [samples[sample]] * len(repeats)
            instance.resps = [after_reasoning(texts[prompt].text) for prompt in prompts]
    task.apply_filters()
    for document in documents:
        instances = [*document.scored, *(instance for instance, _, _ in document.generated)]
        instances.sort(key=lambda instance: instance.idx)
        values: dict[Metric, Any] = {}
        for name in instances[0].filtered_resps:
            responses = [instance.filtered_resps[name] for instance in instances]
            results = task.process_results(document.doc, responses)
            values |= {(metric, name): value for metric, value in results.items()}
        yield values


def _verdict(task: str, values: Mapping[Metric, Any]) -> float:
    """A sample is judged by the task's first metric under its first filter."""
    (metric, _), value = next(iter(values.items()))
    try:
        return float(value)
    except TypeError:
        raise InputError(
            f'The task "{task}" gives no {metric} for a single answer, so it has no pass@k. '
            "Remove samples."
        ) from None
