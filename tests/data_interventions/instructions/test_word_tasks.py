from collections import Counter

from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.generated.words import word_splits

TEXT = "We the people of the United States, in order to form a more perfect union " * 3


def test_a_few_wordings_dominate_and_many_are_rare():
    train = list(word_splits(InstructionsConfig("words", examples=3000), TEXT).train)
    counts = [n for _, n in Counter(example.prompt for example in train).most_common()]
    assert 0.66 < sum(counts[:5]) / 3000 < 0.74
    assert len(counts) > 600
    assert max(counts[5:]) < 8
    assert "people" in {word for example in train for word in example.input.split()}


def test_the_data_follows_the_seed_alone():
    made = [word_splits(InstructionsConfig("words", 50, seed=seed), TEXT) for seed in (0, 0, 1)]
    first, again, other = (list(splits.train) for splits in made)
    assert first == again != other


def test_tests_have_new_inputs_and_reworded_ones_new_prompts(items_by_benchmark):
    splits = word_splits(InstructionsConfig("words", examples=5000), TEXT)
    train, found = list(splits.train), items_by_benchmark(splits)
    prompts, inputs = {e.prompt for e in train}, {e.input for e in train}
    assert {name.rpartition("_")[2] for name in found} == {"trained", "reworded", "unseen"}
    for name, items in found.items():
        assert not inputs & {item.input for item in items}
        assert {item.prompt in prompts for item in items} == {name.endswith("trained")}
    assert all(item.response == item.input.split()[-1] for item in found["last_word_reworded"])
