import pytest


def test_generated_answers_are_judged_and_samples_follow_the_seed(
    checkpoint, score, write, sentences
):
    settings = {"max_new_tokens": 12, "extract": "[aeo]", "stop": ()}
    asked = [{"question": sentence, "answer": "a"} for sentence in sentences[:10]]
    _, first = score(checkpoint, path=write("any.jsonl", asked), **settings)
    # Take the model's own answers as right for every second item.
    own = [item["answers"][0] for item in first]
    known = [
        q | {"answer": a if a and i % 2 else "x"}
        for i, (q, a) in enumerate(zip(asked, own, strict=True))
    ]
    right = sum(item["answer"] != "x" for item in known)
    assert right

    settings |= {"path": write("known.jsonl", known), "samples": 4, "pass_at": (1, 2, 4)}
    scores, items = score(checkpoint, **settings)
    assert scores["exact_match"]["value"] == scores["f1"]["value"] == right / 10
    for item in items:
        assert item["avg@4"] == item["answers"][1:].count(item["accepted"][0]) / 4
    values = {metric: row["value"] for metric, row in scores.items()}
    assert values["avg@4"] == pytest.approx(values["pass@1"])
    assert 0 < values["pass@1"] < values["pass@2"] < values["pass@4"]
    assert values["bits_per_byte"] > 0
    assert scores["f1"]["unfinished"] == sum(item["unfinished"] for item in items) > 0

    def texts(records):
        return [record["generated"] for record in records]

    assert texts(score(checkpoint, batch_size=7, **settings)[1]) == texts(items)
    assert texts(score(checkpoint, seed=5, **settings)[1]) != texts(items)


def test_an_answer_longer_than_the_context_is_scored_whole_and_counted(checkpoint, score, write):
    path = write("long.jsonl", [{"question": "a", "answer": "the cat sat " * 20}])
    (whole, _), (cut, _) = (
        score(checkpoint, path=path, context=c, max_new_tokens=2) for c in (256, 8)
    )
    assert (whole["bits_per_byte"]["truncated"], cut["bits_per_byte"]["truncated"]) == (0, 1)
    assert cut["bits_per_byte"]["chance"] == whole["bits_per_byte"]["chance"]  # as many tokens
