import json

import pytest

from diagnostics.runs.readers.gather import gather_run
from diagnostics.runs.readers.manifest import ImportedRun


@pytest.fixture
def write(tmp_path):
    """Write text as it is, and anything else as JSON."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def harness(write):
    """Write a result file of lm-evaluation-harness 0.4 for the task `quiz`."""

    def harness(name, acc, model="m", shots=0, version=1.0, items=100):
        content = {
            "results": {"quiz": {"alias": "quiz", "acc,none": acc, "acc_stderr,none": 0.05}},
            "versions": {"quiz": version},
            "n-shot": {"quiz": shots},
            "n-samples": {"quiz": {"original": 100, "effective": items}},
            "config": {"model_args": f"pretrained={model}"},
        }
        return write(name, content)

    return harness


@pytest.fixture
def gather(tmp_path):
    def gather(condition="a", root=tmp_path, **files):
        return gather_run(ImportedRun(condition, **files), root)

    return gather
