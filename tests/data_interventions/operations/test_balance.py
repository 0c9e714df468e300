import numpy as np
import pytest

from data_interventions.corpus.view import Shape
from shadows_core.errors import InputError


def test_balance_uses_all_of_a_small_domain_and_keeps_the_mix_steady(bench, control):
    small = np.count_nonzero(bench.pool.column("domains") == 2)
    assert sum(row["domain"] == "code" for row in control.documents()) >= small - 1
    whole = control.shares()
    assert whole["news"] == pytest.approx(whole["law"], abs=0.02)
    assert control.shares(10, 20) == pytest.approx(whole, abs=0.04)


@pytest.mark.parametrize(
    "model", [None, pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.long)]
)
def test_without_labels_clusters_are_balanced(make_bench, make_texts, model):
    bench = make_bench(make_texts(270, "news") + make_texts(30, "law"))
    built = bench.build(
        {"op": "balance", "clusters": 2, "model": model}, controls=(), shape=Shape(10, 4, 64)
    )
    is_law = built.shares(key=lambda row: row["text"][:1] in "klmn")
    assert is_law[True] == pytest.approx(0.5, abs=0.05)
    assert len(built.table("clusters", part="window")) == 2
    with pytest.raises(InputError, match="only one domain"):
        bench.build({"op": "balance", "by": "domain"}, controls=())
