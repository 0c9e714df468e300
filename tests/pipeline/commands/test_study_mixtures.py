"""A study's mixtures, with results written in place of training."""

import numpy as np
import pandas as pd
import pytest

import benchmark_shadows as shadows
from data_interventions.pool.store import POOL
from diagnostics.runs.audit import Audit, AuditedRun
from diagnostics.runs.csv_files import write_tables
from pipeline.config.params import load_study
from pipeline.layout import Layout

SIZES = {"e\u0301conomie:  world": 900_000, "law": 100_000}


def write_results(layout):
    """The loss is least with 30% of law."""
    runs, domains, scores = [], [], []
    for number, law in enumerate(np.linspace(0.1, 0.8, 7)):
        run = {"condition": f"mixture_{number:02d}", "seed": 0}
        runs.append(AuditedRun(*run.values(), 36, 18432, 1000, "", "", {}, 1, (), {}, {}))
        for domain, share in zip(SIZES, (1 - law, law), strict=True):
            domains.append(
                run | {"part": "window", "source": "s", "domain": domain, "share": share}
            )
        for step, value in ((0, 9.0), (36, 3 + (law - 0.3) ** 2)):
            scores.append(run | {"step": step, "benchmark": "heldout_in_domain", "value": value})
    scores = pd.DataFrame(scores)
    tables = {
        "domains": pd.DataFrame(domains),
        "measurements": scores.assign(metric="heldout_in_domain/bits_per_byte"),
        "scores_by_kind": scores.assign(metric="bits_per_byte", kind="law"),
    }
    write_tables(tables, layout.tables)
    Audit((), (), tuple(runs)).write(layout.results / "audit.json")
    counts = dict.fromkeys(["identity", "content", "documents", "tokens", "vocab_size"], 0)
    shards = {"separator": 0, "dtype": "uint16", "shard_documents": [], "shard_tokens": []}
    POOL.write(layout.pool / "pool.json", counts | shards | {"domains": [["s", n] for n in SIZES]})
    (layout.pool / "index").mkdir()
    np.save(layout.pool / "index" / "domains.npy", np.arange(2))
    np.save(layout.pool / "index" / "offsets.npy", np.cumsum([0, *SIZES.values()]))


def test_a_proposal_joins_the_study_on_fresh_seeds_against_both_mixes(tmp_path):
    study = shadows.Study.create(tmp_path / "study", blank=True)
    study.configure("preset=smoke", "ladder=laptop", "+grid.size.conditions=[coverage]")
    study.configure("+mixtures={count:7}")
    write_results(layout := Layout(study.root))
    with pytest.warns(UserWarning, match="OUT OF DATE"):
        result = shadows.mixture(study, pull=0, confirm=True)
    assert set(result.effects["score"]) == {
        "heldout_in_domain/bits_per_byte",
        "domain/law/bits_per_byte",
    }
    table = load_study(layout).table
    mixes = [table.conditions[f"mix_{name}"] for name in ("natural", "balanced", "proposed")]
    law = [mix.data[0]["weights"]["law"] for mix in mixes]
    assert law == pytest.approx([0.1, 0.5, 0.3], abs=0.04)
    assert {mix.seeds for mix in mixes} == {(1, 2, 3)}
    rivals = {one.control for one in table.contrasts if one.condition == "mix_proposed"}
    assert rivals == {"mix_natural", "mix_balanced"}
    assert "coverage_size-xs" in table.conditions
