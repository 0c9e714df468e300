from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.instructions.removal import Removal


@given(st.lists(st.integers(0, 9), min_size=1, max_size=200), st.floats(0.01, 1))
def test_removal_keeps_each_first_example_and_takes_its_fraction_of_the_others(prompts, fraction):
    prompts, rng = np.array(prompts), np.random.default_rng(0)
    gone = Removal("remove_repeated_prompts", fraction).removed(prompts, rng)
    counts = Counter(prompts.tolist())
    for prompt, count in counts.items():
        own = gone[prompts == prompt]
        assert not own[0]
        assert abs(own.sum() - fraction * (count - 1)) <= 1
    assert abs(gone.sum() - fraction * (len(prompts) - len(counts))) <= 0.5 + 1e-9
    assert Removal("remove_at_random", fraction).removed(prompts, rng).sum() == gone.sum()
