import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shadows_core.batches import batch_hash, row_digests
from train.config import batch_layout
from train.stepper import feed


@given(st.integers(1, 8), st.integers(1, 24), st.integers(0, 30))
def test_the_ranks_take_each_row_once_and_agree_on_the_hash(ranks, share, most_rows):
    batch = {"input_ids": np.arange(3 * ranks * share).reshape(-1, 3)}
    layout = batch_layout(ranks * share, ranks, most_rows)
    assert layout.micro_batch_size <= max(1, most_rows)
    parts = [{"input_ids": batch["input_ids"][layout.rows(rank)]} for rank in range(ranks)]
    assert np.array_equal(np.concatenate([p["input_ids"] for p in parts]), batch["input_ids"])
    assert batch_hash([row_digests(part) for part in parts]) == batch_hash([row_digests(batch)])


def test_the_hash_notices_a_target_and_the_order_of_rows(toy):
    batch = toy.ToyBatches().batch(0)
    masked = batch | {"targets": np.full_like(batch["targets"], -100)}
    reordered = {key: rows[::-1] for key, rows in batch.items()}
    assert len({row_digests(b) for b in (batch, masked, reordered)}) == 3


def test_reading_ahead_is_bounded(toy):
    read = []

    class Noting(toy.ToyBatches):
        def batch(self, step, rows):
            read.append(step)
            return super().batch(step, rows)

    shares = feed(Noting(), range(10**9), slice(0, 8), 16, pin=False)
    next(shares)
    shares.close()
    assert read == [0, 1, 2]
