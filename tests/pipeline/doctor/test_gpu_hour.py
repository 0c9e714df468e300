"""perf/gpu_hour.py, at toy size on the CPU."""

import re
import subprocess
import sys

import pytest


@pytest.fixture
def hour(pytestconfig, tmp_path):
    def run(*words):
        script = pytestconfig.rootpath / "perf/gpu_hour.py"
        command = [sys.executable, script, "--toy", f"--out={tmp_path}", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    return run


def test_a_part_keeps_its_rows_and_one_that_is_out_of_time_says_so(hour):
    assert re.search(r"0\.2M, muon \| [\d,]+ tokens a second; \d+ kernels", hour("idle"))
    table = hour("study", "--seconds=0.01")
    assert "study 1 | **Failed.** The part's time ran out" in table
    assert "0.2M, muon" in table and "Not run yet: the part `noise`" in table
    assert hour("--table") == table


@pytest.mark.long
def test_the_parts_that_borrow_from_other_scripts_run(hour):
    table = hour("peers", "noise", "trainer")
    assert "Failed" not in table
    assert float(re.search(r"log-likelihoods within (\S+)", table)[1]) < 1e-4
    assert "one seed differ by 0.0e+00 nats" in table and "weights by 0.0e+00" not in table
