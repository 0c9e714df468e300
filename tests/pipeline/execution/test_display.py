import math
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
import yaml

from pipeline.execution import display
from pipeline.execution.graph import Node
from pipeline.execution.job_records import (
    JobRecord,
    log_path,
    write_job_record,
    write_submitted_graph,
)
from pipeline.execution.timetable import Timetable, note_seconds
from pipeline.layout import Layout


def test_the_time_left_follows_what_was_measured_and_leaves_out_what_cannot_run(tmp_path):
    layout, said = Layout(tmp_path), []
    after = {"a@1": [], "a@2": [], "bad": [], "blocked": ["bad"], "last": ["blocked"]}
    due = [Node(name, tuple(earlier), "new") for name, earlier in after.items()]
    write_submitted_graph(layout, due, after)
    progress = display.Progress(layout, due, said.append)
    assert math.isnan(progress.seconds_left())
    Timetable(dict.fromkeys(after, 1000.0), after, at_once=1).store(layout)
    assert progress.seconds_left() == 5000

    write_job_record(layout, "bad", JobRecord("", str(tmp_path), on_slurm=False))
    log_path(layout, "bad").touch()
    progress.ended("bad")
    assert progress.seconds_left() == 2000
    note_seconds(layout, "a@1", 3000)
    progress.ended("a@1")
    assert progress.seconds_left() == pytest.approx(3000, rel=0.01)
    assert said == ["bad failed", "[1/5] a@1"]


def test_a_log_gets_a_plain_line_now_and_then(monkeypatch, capsys):
    now, said = 0, []
    monkeypatch.setattr(display.time, "monotonic", lambda: now)
    shown = display.Display(said.append)
    for now in range(86_400):
        shown.show(now // 1000, 100, 86_400 - now)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "0 of 100 stages done, about 24 hours left."
    assert 24 < len(lines) < 100 and not said


@pytest.mark.parametrize(
    "command",
    [
        ["shadows", "submit", "--local", "slow"],
        [sys.executable, "-c", "import benchmark_shadows as s; s.Study().run(targets=['slow'])"],
    ],
)
def test_a_terminal_gets_a_bar_and_the_output_stays_plain(make_study, command):
    study = make_study()
    graph = yaml.safe_load((study.root / "dvc.yaml").read_text())
    waits = "until [ -e seen ]; do sleep 0.1; done; echo > slow"
    graph["stages"]["slow"] = {"cmd": waits, "outs": ["slow"]}
    (study.root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process, seen = study.start(*command, stdout=subprocess.PIPE, stderr=terminal), b""
    os.close(terminal)
    with suppress(OSError):  # the terminal has closed
        while part := os.read(screen, 4096):
            seen += part
            if b" 0 of 1 stages done" in seen:
                (study.root / "seen").touch()
    os.close(screen)
    lines = process.communicate(timeout=120)[0].splitlines()
    assert lines == ["[1/1] slow", "Every stage that was asked for is up to date."], seen
    assert b"\r" in seen and b"\n" not in seen[seen.index(b"stages done") :]
