"""Which runs begin alike, and the order in which they are trained."""

from pathlib import Path
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.config.params import compose
from pipeline.config.runs.expand import expand
from pipeline.config.runs.forks import kept_steps, leaders
from pipeline.config.settings import parse_settings
from pipeline.execution.graph import Node, after_their_leaders
from pipeline.layout import Run

PARAMS = compose(Path(pipeline.__file__).parents[1] / "conf", ["preset=smoke", "training.steps=40"])


def table(conditions, **changes):
    conditions = {"coverage": {"compare_to": None, "data": [{"op": "dedup"}]}} | conditions
    blank = {"conditions": conditions, "follow_ups": {}}
    return expand(parse_settings(PARAMS | blank | changes))


def late(start, times=2, **more):
    return {"data": [{"op": "repeat", "times": times}], "window": [start, 1], **more}


def test_runs_part_where_their_data_or_their_rates_do():
    conditions = {
        "early": late(0),
        "half": late(0.5),
        "deeper": late(0.75, base="half"),
        "flat": {"training": {"schedule": "constant"}},
        "decayed": late(0.5, training={"weight_decay": 0.3}),
    }
    found = table(conditions)
    assert {r.condition: (a.condition, s) for r, (a, s) in leaders(found, found.runs).items()} == {
        "half": ("coverage", 20),
        "deeper": ("half", 30),
        "flat": ("coverage", 5),  # 4 steps of warm-up, and one at the peak
    }
    assert kept_steps(found, True)[Run("half", 0)] == (5, 20, 30)
    assert not kept_steps(found, False)


@given(st.lists(st.sampled_from([0, 0.25, 0.5, 0.9]), min_size=1, max_size=5), st.randoms())
def test_each_prefix_has_one_first_run_and_no_run_waits_for_a_later_one(starts, random):
    found = table({f"c{n}": late(start, n + 2) for n, start in enumerate(starts)}, seeds=[0, 1])
    runs = random.sample(found.runs, random.randint(1, len(found.runs)))
    nodes = [Node(f"train@{run}", (), "new") for run in runs]
    study = SimpleNamespace(table=found, launcher=SimpleNamespace(share_prefix=True))
    study.runs, study.conditions = found.runs, found.conditions
    ordered = after_their_leaders(nodes, study)
    assert sorted(node.name for node in ordered) == sorted(node.name for node in nodes)
    for place, node in enumerate(ordered):
        assert set(node.upstream) <= {earlier.name for earlier in ordered[:place]}
    sharing = [n for n in ordered if found.conditions[n.run.condition].window != (0, 1)]
    for seed in (0, 1):
        assert sum(not n.upstream for n in sharing if n.run.seed == seed) <= 1
