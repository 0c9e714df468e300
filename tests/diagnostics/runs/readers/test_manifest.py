import pytest

from diagnostics.runs.readers.manifest import read_manifest
from shadows_core.errors import InputError

RUN = "{condition: a, results: x}"


def test_sizes_and_factors_are_read_however_yaml_types_them(write):
    runs = "".join(
        f"- {{condition: 2024, results: {{10: x}}, params: {size}, rate: 0.003}}\n"
        for size in ("1e8", "2.0e+8")
    )
    manifest = read_manifest(write("m.yaml", f"control: 2024\nruns:\n{runs}"))
    assert [(run.params, run.results, run.factors) for run in manifest.runs] == [
        (1e8, {10: "x"}, {"rate": "0.003", "params": "100000000"}),
        (2e8, {10: "x"}, {"rate": "0.003", "params": "200000000"}),
    ]


def test_a_quoted_count_is_that_count(write):
    run = (
        '{condition: a, seed: "0", step: 1e3, window: ["1", 2.0], results: {"1e2": x}, log_run: 7}'
    )
    (run,) = read_manifest(write("m.yaml", f"control: a\nruns: [{run}]")).runs
    assert (run.seed, run.step, run.window, run.results) == (0, 1000, (1, 2), {100: "x"})
    assert run.log_run == "7"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"control: b\nruns: [{RUN}]", "which no run has"),
        (f"control: a\nruns: [{RUN}, {RUN}]", "Two runs are both a, seed 0"),
        ("control: a\nruns: [{condition: a, results: x, log: y}]", 'Did you mean "logs"'),
        ("control: a\nruns: [{condition: a}]", "has no files"),
        ("control: a\nruns: [{condition: a, results: x, seed: -1}]", "seed is -1"),
        ("control: a\nruns: [{condition: a, results: x, seed: '1.5'}]", "seed is 1.5"),
        ("control: a", '"runs" is missing'),
    ],
)
def test_a_bad_manifest_is_refused(content, message, write):
    with pytest.raises(InputError, match=message):
        read_manifest(write("m.yaml", content))
