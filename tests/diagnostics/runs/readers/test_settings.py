import os
import pickle
import zipfile

import pytest

from diagnostics.runs.readers.settings import stated_settings
from shadows_core.errors import InputError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"optim": {"lr": 0.001, "betas": [0.9, 0.95]}}'),
        ("a.yaml", "optim:\n  lr: 0.001\n  betas: [0.9, 0.95]\n"),
        ("a.toml", "[optim]\nlr = 1e-3\nbetas = [0.9, 0.95]\n"),
    ],
)
def test_each_format_gives_the_same_settings(write, name, text):
    found = stated_settings(write(name, text), {})
    assert found == {"settings": {"optim.lr": "0.001", "optim.betas": "[0.9, 0.95]"}}


def test_nothing_that_training_args_names_is_called(tmp_path):
    made = tmp_path / "made"

    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(made),)

    with zipfile.ZipFile(tmp_path / "training_args.bin", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"seed": 1, "hook": Maker()}))
    assert stated_settings(None, {5: tmp_path})["training_args.bin"]["seed"] == "1"
    assert not made.exists()


@pytest.mark.parametrize("name", ["a.toml", "a.bin"])
def test_a_file_of_another_kind_is_refused(write, name):
    with pytest.raises(InputError, match="cannot be read as a trainer's settings"):
        stated_settings(write(name, "--lr 0.001"), {})
