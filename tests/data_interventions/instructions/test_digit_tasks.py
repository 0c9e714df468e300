from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.generated.digits import digit_splits


def test_digits_are_tested_on_other_images_and_shuffled_ones_keep_their_answers(items_by_benchmark):
    splits = digit_splits(InstructionsConfig("digits", examples=4000, test_items=200), 8)
    found = items_by_benchmark(splits)
    own, shuffled = found["digit_trained"], found["digit_shuffled"]
    assert not {example.image for example in splits.train} & {item.image for item in own}
    assert [item.response for item in own] == [item.response for item in shuffled]
    assert sorted(item.image for item in own) == sorted(item.image for item in shuffled)
    assert all(a.image != b.image for a, b in zip(own, shuffled, strict=True))
