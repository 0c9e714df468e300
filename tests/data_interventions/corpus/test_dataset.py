import csv
import pickle
import subprocess
import sys

import numpy as np
import pytest

from data_interventions.corpus.dataset import BatchRecorder, CorpusDataset, planned_batches
from data_interventions.corpus.export import export_corpus
from shadows_core.atomic import link_or_copy
from shadows_core.errors import InputError


@pytest.fixture
def exported(control, tmp_path):
    return export_corpus(control.corpus, tmp_path / "tokens.npy")[0]


def recorded(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["step"]) for row in rows] == list(range(len(rows)))
    return [row["hash"] for row in rows]


def test_the_dataset_of_a_study_or_an_export_is_the_batches(bench, control, exported, tmp_path):
    from torch.utils.data import DataLoader

    link_or_copy(bench.pool.folder, tmp_path / "work/pool")
    link_or_copy(control.folder / "view", tmp_path / "work/corpora/mine/seed0/view")
    for place in (exported, str(tmp_path / "work/corpora/mine/seed0")):
        dataset = pickle.loads(pickle.dumps(CorpusDataset(place)))
        batches = [[b["input_ids"], b["targets"]] for b in DataLoader(dataset, batch_size=4)]
        assert np.array_equal(batches, control.batches())
    assert len(list(CorpusDataset(exported, labels=True))) == 80
    with pytest.raises(InputError, match="shadows corpus export"):
        CorpusDataset(tmp_path / "work")


def test_the_planned_hashes_are_those_of_our_trainer(control, exported):
    from shadows_core.batches import batch_hash
    from train.stepper import feed

    shares = feed(control.corpus, range(20), slice(0, 4), 64, pin=False)
    assert planned_batches(exported) == [batch_hash([share.row_digests]) for share in shares]


def test_only_steps_with_other_rows_get_another_hash(control, exported, tmp_path):
    rows = control.batches()[:, 0].astype(np.int32)
    rows[[3, 7], 0] = rows[[7, 3], 0]
    rows[9, 2, -1] += 1
    with BatchRecorder(exported, tmp_path / "batches.csv") as recorder:
        for step, batch in enumerate(rows):
            recorder.record(step, batch[2:])
            if step != 15:
                recorder.record(step, batch[:2])
    same = np.equal(recorded(tmp_path / "batches.csv"), planned_batches(exported))
    assert np.flatnonzero(~same).tolist() == [3, 7, 9, 15]


def test_a_run_that_is_killed_and_resumed_is_recorded_once(control, exported, tmp_path):
    rows, out = control.batches()[:, 0], tmp_path / "batches.csv"
    for steps, is_killed in ((range(8), False), (range(5, 14), True), (range(10, 20), False)):
        recorder = BatchRecorder(exported, out)
        for step in steps:
            recorder.record(step, rows[step])
        if not is_killed:
            recorder.close()
    assert recorded(out) == planned_batches(exported)


RANKS = """
import sys
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from data_interventions.corpus.dataset import BatchRecorder, CorpusDataset

tokens, out, store, rank = sys.argv[1:]
dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
dataset = CorpusDataset(tokens)
loader = DataLoader(dataset, batch_size=2, sampler=DistributedSampler(dataset, shuffle=False))
with BatchRecorder(tokens, out) as recorder:
    for step, batch in enumerate(loader):
        recorder.record(step, batch["input_ids"])
dist.destroy_process_group()
"""


@pytest.mark.long
def test_two_ranks_record_the_global_batches(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANKS, exported, tmp_path / "batches.csv", tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    assert recorded(tmp_path / "batches.csv") == planned_batches(exported)
