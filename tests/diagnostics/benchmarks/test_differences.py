import json

import pytest
from scipy import stats

from diagnostics.benchmarks.api import Difference, evaluate, paired_differences
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Scored
from diagnostics.benchmarks.scoring.outcomes import Score


def test_differences_are_those_of_the_scores_with_scipys_paired_interval(
    checkpoint, make_checkpoint, write, questions, tmp_path, read_csv
):
    tuned, out = make_checkpoint(seed=1, folder=tmp_path / "tuned"), tmp_path / "out"
    quiz = {"quiz": BenchmarkConfig(path=write("q.jsonl", questions), rewordings=("{question}",))}
    rows = evaluate([tuned], quiz, out, against=checkpoint)

    values = {(row["model"], row["metric"]): row["value"] for row in rows}
    found = {row["metric"]: row for row in read_csv(out / "differences.csv")}
    assert set(found) == {metric for _, metric in values} > {"acc", "bits_per_byte_reworded"}
    for metric, row in found.items():
        assert (row["model"], row["reference"]) == (str(tuned), str(checkpoint))
        expected = values[str(tuned), metric] - values[str(checkpoint), metric]
        assert float(row["difference"]) == pytest.approx(expected)

    def logprobs(model):
        (file,) = out.glob(f"items/*{model.name}/quiz.jsonl")
        records = map(json.loads, file.read_text().splitlines())
        return [record["logprob"] for record in records if record["form"] == "trained"]

    interval = stats.ttest_rel(logprobs(tuned), logprobs(checkpoint)).confidence_interval()
    assert [float(found["logprob"][end]) for end in ("low", "high")] == pytest.approx(interval)

    evaluate([tuned], quiz, out)
    assert not (out / "differences.csv").exists()


def test_a_score_that_is_no_mean_of_its_items_has_no_difference(write, tmp_path):
    records = [{"id": str(n), "form": "trained", "acc": n, "perplexity": -n} for n in (0, 1)]
    write("items.jsonl", records)
    scores = (Score("acc", 0.5, None, 2), Score("perplexity", 1.65, None, 2))
    scored = Scored(scores, tmp_path / "items.jsonl")
    # Nor do two items that did not change make it certain that none would.
    assert paired_differences(scored, scored) == {"acc": Difference(0, None, None)}
