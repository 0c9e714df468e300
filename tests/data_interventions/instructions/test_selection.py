import numpy as np

from data_interventions.instructions.corpus import select


def test_the_refill_is_unused_examples_of_other_prompts_and_the_same_for_both_removals(removals):
    prompts = np.concatenate([np.arange(3000) % 3, 3 + np.arange(2000)])
    control, aimed, chance = (select(np.ones(5000, int), prompts, 500, r, 0) for r in removals)
    added = [set(corpus.consumed) - set(control.consumed) for corpus in (aimed, chance)]
    assert added[0] == added[1]
    assert len(added[0]) == len(aimed.removed) == len(chance.removed) > 200
    assert min(prompts[list(added[0])]) >= 3
    assert max(prompts[aimed.removed]) < 3 <= max(prompts[chance.removed])
    kept = [example for example in aimed.consumed if example not in added[0]]
    assert kept == [example for example in control.consumed if example not in aimed.removed]
