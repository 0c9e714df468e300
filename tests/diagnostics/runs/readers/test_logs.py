import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from diagnostics.runs.readers.logs import read_logs
from diagnostics.runs.readers.manifest import ImportedRun
from shadows_core.errors import InputError


def read(*paths, keeps=lambda _: True, **keys):
    return read_logs(ImportedRun("a", logs="x", **keys), paths, keeps)


def attempt(number, first, last):
    """Each value tells its attempt. The training loss comes every 10 steps, the other every 50."""
    return [
        {"step": step, "train/loss": number + 1.0}
        | ({"eval/loss": number + 1.5} if step % 50 == 0 else {})
        for step in range(first, last + 1, 10)
    ]


def write_events(folder, time, rows, purge=None):
    events = [Event(wall_time=time, file_version="brain.Event:2")]
    if purge is not None:
        start = SessionLog(status=SessionLog.START)
        events.append(Event(wall_time=time, step=purge, session_log=start))
    for row in rows:
        values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "step"]
        events.append(Event(wall_time=time, step=row["step"], summary=Summary(value=values)))
    folder.mkdir(exist_ok=True)
    with (path := folder / f"events.out.tfevents.{time}.node").open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def write_table(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        lines = [columns, *([str(row.get(key, "")) for key in columns] for row in rows)]
        path.write_text("\n".join(map(",".join, lines)))
    return path


@st.composite
def histories(draw):
    """Attempts that each resume from some step of the one before, and the rows that stand."""
    attempts, standing = [], []
    for number in range(draw(st.integers(1, 5))):
        kept = draw(st.integers(1, len(standing))) if standing else 0
        rows = attempt(number, 10 * kept + 10, 10 * (kept + draw(st.integers(1, 12))))
        attempts.append(rows)
        standing = standing[:kept] + rows
    return attempts, standing


@settings(max_examples=40, deadline=None, derandomize=True)
@given(histories())
def test_every_format_gives_the_steps_that_stand_after_any_rollbacks(history):
    attempts, standing = history
    expected = {
        name: curve
        for name in ("train/loss", "eval/loss")
        if (curve := {row["step"]: row[name] for row in standing if name in row})
    }
    with tempfile.TemporaryDirectory() as name:
        folder, numbered = Path(name), list(enumerate(attempts))
        appended = [row for rows in attempts for row in rows]
        timed = [[row | {"_timestamp": 1000 * n + row["step"]} for row in a] for n, a in numbered]
        purged = [write_events(folder / "p", 1000 + n, a, a[0]["step"]) for n, a in numbered]
        for paths in (
            purged,
            [write_events(folder / "tb", 1000 + n, rows) for n, rows in numbered],
            [write_table(folder / f"{n}.csv", rows) for n, rows in enumerate(timed)],
        ):
            assert read(*reversed(paths)).curves == expected
        own = EventAccumulator(str(folder / "p")).Reload()
        assert {n: {s.step: s.value for s in own.Scalars(n)} for n in expected} == expected
        for file in ("all.csv", "all.jsonl"):
            assert read(write_table(folder / file, appended)).curves == expected


def test_a_purge_holds_before_the_new_attempt_has_logged_anything(tmp_path):
    first = write_events(tmp_path, 1, attempt(0, 10, 200))
    assert max(read(first, write_events(tmp_path, 2, [], purge=101)).curves["eval/loss"]) == 100


def test_a_replay_with_the_same_values_is_a_rollback_and_a_copy_is_none(tmp_path):
    first = write_events(tmp_path, 1, attempt(0, 10, 200))
    for time, end in ((2, 150), (1, 200)):
        again = write_events(tmp_path / "b", time, attempt(0, 110, 160))
        assert max(read(first, again).curves["eval/loss"]) == end


def test_a_job_may_start_afresh_but_two_runs_are_not_joined(tmp_path):
    died = write_events(tmp_path, 1, attempt(0, 10, 60))
    whole = write_events(tmp_path, 2, attempt(1, 10, 100))
    assert read(died, whole).curves["eval/loss"] == {50: 2.5, 100: 2.5}
    with pytest.raises(InputError, match="not one run"):
        read(whole, write_events(tmp_path, 3, attempt(2, 10, 100)))
    with pytest.raises(InputError, match="not one run"):
        read(whole, write_events(tmp_path / "other", 3, attempt(2, 10, 200)))


def test_evaluations_in_any_order_purge_nothing(tmp_path):
    paths = [write_events(tmp_path, 1, attempt(0, 10, 100))]
    for time, step in ((2, 90), (3, 20), (4, 50)):
        paths.append(write_events(tmp_path, time, [{"step": step, "eval/loss": 7}]))
    curves = read(*paths).curves
    assert curves["eval/loss"] == {20: 7, 50: 7, 90: 7, 100: 1.5}
    assert len(curves["train/loss"]) == 10


def test_tables_with_no_time_are_joined_only_where_their_order_is_certain(tmp_path):
    first, spike, healthy = (
        write_table(tmp_path / f"{n}.csv", attempt(n, *steps))
        for n, steps in enumerate([(10, 200), (110, 190), (110, 160)])
    )
    assert read(healthy, first).curves["eval/loss"] == {50: 1.5, 100: 1.5, 150: 3.5}
    with pytest.raises(InputError, match="which attempt came later"):
        read(first, spike, healthy)


def test_the_state_of_an_abandoned_checkpoint_gives_way_to_the_finished_runs(write):
    def state(name, rows, **more):
        content = {"log_history": rows, "global_step": rows[-1]["step"], "max_steps": 150}
        return write(name, content | more)

    abandoned = state("a.json", attempt(0, 10, 50) + attempt(1, 60, 120))
    rows = attempt(0, 10, 50) + attempt(2, 60, 150)
    assert read(state("b.json", rows), abandoned).curves["eval/loss"] == {
        50: 1.5,
        100: 3.5,
        150: 3.5,
    }
    with pytest.raises(InputError, match="not one run"):
        read(state("b.json", rows[:-2]), abandoned)

    rows += [{"step": 150, "train_runtime": 1}, {"step": 150, "eval/loss": 1.5}]
    best = state("b.json", rows, best_model_checkpoint="out/checkpoint-50")
    assert read(best).curves["eval/loss"][150] == 3.5


def test_curves_by_samples_or_tokens_are_not_taken_for_steps(tmp_path):
    rows = [{"step": 10, "lm loss": 3}, {"step": 5120, "lm loss vs samples": 3}]
    log = read(write_events(tmp_path, 1, rows))
    assert log.curves == {"lm loss": {10: 3}}
    assert "lm loss vs samples" in log.notes[0]


def test_row_numbers_are_no_metric_and_a_row_keeps_its_step(write):
    header = ",_step,trainer/global_step,val_loss\n"
    assert read(write("a.csv", f"{header}0,20,20.0,4\n1,40,,3\n")).curves == {
        "val_loss": {20: 4, 40: 3}
    }
    counting = write("b.csv", f"{header}0,0,20.0,4\n1,1,,3\n")
    with pytest.raises(InputError, match=r"line 3: .* has no trainer/global_step"):
        read(counting)
    assert "left out" in read(counting, keeps=lambda _: False).notes[0]


@pytest.mark.parametrize("name", ["train/step", "Global Step", "training_step", "steps"])
def test_the_trainers_step_comes_before_wandbs_count_of_calls(name, write):
    path = write("h.csv", f"_step,{name},loss - val,state\n0,50,3,done\n")
    assert read(path).curves == {"loss - val": {50: 3}}


def test_log_run_picks_the_rows_of_a_run(write):
    path = write("w.csv", "Name,State,train/global_step,eval/loss\nx,done,9,3\ny,done,10,2.5\n")
    assert read(path, log_run="y").curves == {"eval/loss": {10: 2.5}}
    assert read(path, log_run=("x", "y")).curves == {"eval/loss": {9: 3, 10: 2.5}}
    with pytest.raises(InputError, match="several runs"):
        read(path)
    with pytest.raises(InputError, match="names no runs"):
        read(write("h.csv", "step,loss\n1,2\n"), log_run="y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("step,split,loss\n1,train,2\n1,val,3\n", 'differ in "split"'),
        ("step,seed,loss\n1,0,2\n2,0,1\n1,1,3\n2,1,2\n3,1,1\n", 'differ in "seed"'),
        ("step,val_loss\n1,2\n2,1.5x\n", 'line 3: the val_loss "1.5x" is no number'),
    ],
)
def test_no_value_of_a_table_is_lost_in_silence(content, message, write):
    with pytest.raises(InputError, match=message):
        read(write("h.csv", content))


def test_the_order_of_rows_and_nested_objects_change_nothing(tmp_path):
    rows = [{"step": step, "train": {"loss": 1 / step}} for step in (4, 1, 2)]
    assert read(write_table(tmp_path / "h.jsonl", rows)).curves == {
        "train/loss": {1: 1, 2: 0.5, 4: 0.25}
    }


@pytest.mark.parametrize(
    ("column", "time"),
    [
        ("timestamp", lambda day, step: f"2024-01-0{day + 1} 10:{step // 10:02}:00"),
        ("created_at", lambda day, step: f"2024-01-0{day + 1}T10:{step // 10:02}:00Z"),
        ("time", lambda day, step: 1.7e9 + 1000 * day + step),
    ],
)
def test_dates_order_the_attempts_however_they_are_written(column, time, tmp_path):
    rows = [
        row | {column: time(number, row["step"])}
        for number, steps in enumerate([(10, 100), (150, 200), (110, 200)])
        for row in attempt(number, *steps)
    ]
    path = write_table(
        tmp_path / "h.csv", sorted(rows, key=lambda r: (r["step"], -r["train/loss"]))
    )
    assert read(path).curves["eval/loss"] == {50: 1.5, 100: 1.5, 150: 3.5, 200: 3.5}


def test_a_duration_and_a_planned_length_are_neither_time_nor_step(write):
    path = write("h.csv", "_step,steps,time,val_loss\n1,9,0.7,3\n2,9,0.2,2\n")
    assert read(path).curves["val_loss"] == {1: 3, 2: 2}


def test_the_rows_of_several_ranks_are_no_resume(tmp_path):
    rows = [{"step": s, "rank": r, "val_loss": 3 + r} for s in (1, 2, 3) for r in (0, 1)]
    with pytest.raises(InputError, match="line 7 gives val_loss a second value"):
        read(write_table(tmp_path / "h.csv", rows))
    assert read(write_table(tmp_path / "h.csv", rows[:4])).curves["val_loss"] == {1: 4, 2: 4}


def test_a_rollback_takes_the_scores_of_a_separate_evaluator_along(tmp_path):
    scores = [{"step": step, "eval/acc": 0.5} for step in (100, 200)]
    paths = [write_events(tmp_path, 1, attempt(0, 10, 200)), write_events(tmp_path, 2, scores)]
    paths.append(write_events(tmp_path, 3, attempt(1, 110, 200)))
    assert list(read(*paths).curves["eval/acc"]) == [100]
    assert list(read(*paths, write_events(tmp_path, 4, scores[1:])).curves["eval/acc"]) == [
        100,
        200,
    ]


def test_steps_that_begin_again_with_each_epoch_are_refused(write):
    rows = "1,1,5\n2,2,4\n1,3,3.5\n2,4,3.2\n3,5,3.1\n"
    with pytest.raises(InputError, match="counted anew"):
        read(write("h.csv", f"step,n,loss\n{rows}"))
    assert len(read(write("h.csv", f"step,global_step,loss\n{rows}")).curves["loss"]) == 5
