import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from diagnostics.benchmarks.harness.names import definition_fingerprint, task_folders
from shadows_core.errors import InputError

PRESETS = Path(__file__).parents[4] / "conf" / "benchmarks"


def test_a_misspelt_task_gets_the_nearest_name():
    with pytest.raises(InputError, match='Did you mean "hellaswag"'):
        definition_fingerprint("helaswag", Path())


def test_the_presets_name_real_tasks():
    entries = [
        e for file in PRESETS.glob("*.yaml") for e in yaml.safe_load(file.read_text()).values()
    ]
    tasks = {entry["task"] for entry in entries if "task" in entry}
    assert {"mmlu_pro", "gpqa_diamond_zeroshot", "ifeval", "gsm8k", "hellaswag", "blimp"} <= tasks
    assert tasks <= set(task_folders())


def test_checking_a_name_imports_nothing_slow():
    code = (
        "import sys, pathlib, diagnostics.benchmarks.api;"
        "import diagnostics.benchmarks.preparation as p;"
        "p.source_fingerprint(p.BenchmarkConfig(task='piqa'), pathlib.Path());"
        "print({'lm_eval', 'torch', 'transformers', 'datasets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("edited", ["task.yaml", "base.yaml", "helpers.py", "data.jsonl"])
def test_an_edit_to_any_file_of_a_local_task_is_noticed(write, tmp_path, edited):
    write("task.yaml", "task: t\ninclude: base.yaml\nprocess_docs: !function helpers.docs\n")
    write("base.yaml", "dataset_kwargs: {data_files: {test: 'd*.jsonl'}}\n")
    write("helpers.py", "raise SystemExit\n")
    write("data.jsonl", "{}\n")
    before = definition_fingerprint("task.yaml", tmp_path)
    write(edited, (tmp_path / edited).read_text() + "\n")
    assert definition_fingerprint("task.yaml", tmp_path) != before


@pytest.mark.long
def test_the_quick_index_is_the_harnesss_own():
    from lm_eval.tasks import TaskManager

    theirs, ours = TaskManager().task_index, task_folders()
    assert set(theirs) <= set(ours)
    assert len(set(ours) - set(theirs)) < 20
    for name, entry in theirs.items():
        assert ours[name] is None or (
            entry.kind.name.endswith("TASK") and entry.yaml_path.parent == ours[name]
        )
