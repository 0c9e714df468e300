"""A study's mixtures, with results written in place of training."""

import numpy as np
import pandas as pd
import pytest

import benchmark_shadows as shadows
from data_interventions.corpus.view import VIEW
from data_interventions.pool.store import POOL
from diagnostics.runs.audit import Audit, AuditedRun
from diagnostics.runs.csv_files import write_tables
from pipeline.config.params import load_study
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError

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
    write_pool(layout.pool, SIZES)


def write_pool(folder, sizes):
    counts = dict.fromkeys(["identity", "content", "documents", "tokens", "vocab_size"], 0)
    shards = {"separator": 0, "dtype": "uint16", "shard_documents": [], "shard_tokens": []}
    names = {"domains": [["s", name] for name in sizes], "sources": {"s": {}}}
    POOL.write(folder / "pool.json", counts | shards | names)
    (folder / "index").mkdir(exist_ok=True)
    np.save(folder / "index" / "domains.npy", np.arange(len(sizes)))
    np.save(folder / "index" / "offsets.npy", np.cumsum([0, *sizes.values()]))


@pytest.fixture
def searched(tmp_path):
    study = shadows.Study.create(tmp_path / "study", blank=True)
    study.configure("preset=smoke", "+mixtures={count:7}")
    write_results(layout := Layout(study.root))
    return study, layout


@pytest.mark.filterwarnings("ignore:.*OUT OF DATE")
def test_a_domain_that_an_operation_brings_in_has_a_cap_like_any_other(searched):
    study, layout = searched
    write_pool(layout.pool, {name: size for name, size in SIZES.items() if name != "law"})
    with pytest.raises(InputError, match=r'size of "law" is unknown.*--available'):
        shadows.mixture(study)
    view = layout.view(Run("mixture_03", 0))
    write_pool(view / "pools/1", {"law": 50_000})
    pools = [{"folder": name, "first_document": 0, "identity": 0} for name in (None, "pools/1")]
    shape = {"steps": 1, "batch_size": 1, "sequence_length": 1}
    VIEW.write(view / "view.json", {"shape": shape, "pools": pools})
    for column in ("documents", "skips", "ends"):
        np.save(view / f"{column}.npy", np.zeros(1, int))
    proposal = shadows.mixture(study, pull=0, tokens=1e6).mixture.set_index("domain")
    assert proposal.loc["law", ["weight", "cap"]].tolist() == pytest.approx([0.2, 0.2])


@pytest.mark.filterwarnings("ignore:.*OUT OF DATE")
def test_a_target_gives_the_budget_the_sizes_and_the_caps(searched):
    study, layout = searched
    study.configure("target.tokens=2e12")
    with pytest.raises(InputError, match="Run the study again"):
        shadows.mixture(study)
    sizes = {"condition": "mixture_00", "by": "domain", "domain": list(SIZES), "size": [9e12, 1e11]}
    write_tables({"epochs": pd.DataFrame(sizes)}, layout.tables)
    with pytest.raises(InputError, match="Leave --tokens"):
        shadows.mixture(study, tokens="1T")
    law = shadows.mixture(study, pull=0, confirm=True).mixture.set_index("domain").loc["law"]
    assert law[["weight", "natural", "repeats"]].tolist() == pytest.approx([0.2, 1 / 91, 4])
    (operation,) = load_study(layout).conditions["mix_proposed"].data
    assert (operation["weights"]["law"], operation["max_passes"]) == (0.2, 1)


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
