from data_interventions.operations.replace_rare_words import Replacer, frequent_words


def test_rare_words_are_gone_and_frequent_ones_stay_in_place(bench, control):
    built = bench.build({"op": "replace_rare_words", "keep": 0.7})
    frequent = frequent_words((row["text"] for row in bench.rows), 0.72)
    very_frequent = frequent_words((row["text"] for row in bench.rows), 0.68)
    for old, new in zip(control.texts()[:40], built.texts(), strict=False):
        for before, after in zip(old[:-1].split(), new[:-1].split(), strict=True):
            assert after in frequent and (after == before or before not in very_frequent)
    assert built.summary["distinct_words"] < built.summary["control_distinct_words"] / 2
    assert built.summary["word_entropy"] < built.summary["control_word_entropy"] - 0.5


def test_a_stand_in_keeps_capitals_and_ending():
    replacer = Replacer({"the": 9, "making": 2, "states": 2})
    assert [replacer.stand_in(word) for word in ("The", "Wandering", "DELEGATES")] == [
        "The",
        "Making",
        "STATES",
    ]
