import numpy as np
import pytest

from diagnostics.weights import inspect_models
from shadows_core.errors import InputError

MAPPING = """\
version: 1
parts:
  vision: [eye]
families:
  mine:
    names:
      mix.both: gate_up_proj
      mix.out: down_proj
"""


@pytest.fixture
def strange(save):
    generator = np.random.default_rng(0)
    shapes = {"net.table": (40, 16), "net.stem.weight": (12, 3, 3, 3), "net.scale": (16,)}
    for layer in ("net.cells.0", "net.cells.1", "eye.cells.0"):
        shapes |= {f"{layer}.mix.both.weight": (64, 16), f"{layer}.mix.out.weight": (16, 32)}
    return save("strange", {n: generator.standard_normal(s) for n, s in shapes.items()})


def test_an_unknown_family_gets_every_matrix_analysed_with_a_note(strange):
    result = inspect_models(strange, against=strange)
    assert result.spectra["tensor"].nunique() == result.spectra["alpha"].count() == 8
    assert result.changes["relative_change"].tolist() == [0] * 8
    assert "family is unknown" in result.notes[0].text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_mapping_file_names_and_splits_them(strange, tmp_path, encoding):
    (tmp_path / "names.yaml").write_text(MAPPING, encoding=encoding, newline="\r\n")
    result = inspect_models(strange, mapping=tmp_path / "names.yaml")
    in_layers = result.spectra.dropna(subset="layer")
    assert in_layers["role"].tolist() == ["gate_proj", "up_proj", "down_proj"] * 3
    assert in_layers["part"].tolist() == ["decoder"] * 6 + ["vision"] * 3
    assert result.notes == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAPPING.replace("down_proj", "down_prj"), 'families.mine.*Did you mean "down_proj"'),
        (MAPPING.replace("names:", "name:"), 'Did you mean "names"'),
        (MAPPING.replace("vision", "visual"), "vision"),
        (MAPPING.replace("version: 1", "version: 2"), "Upgrade"),
        (MAPPING + "      mix.out: up_proj\n", 'line 9: the key "mix.out" is there twice'),
        (MAPPING.replace("  mine", "\tmine"), "line 5"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("[" * 5000, "nests"),
        ("#" * 200_000, "over 100,000 bytes"),
        ("", "no `key: value`"),
    ],
    ids=range(10),
)
def test_a_bad_mapping_file_is_refused(strange, tmp_path, text, message):
    (tmp_path / "names.yaml").write_text(text)
    with pytest.raises(InputError, match=f"names.yaml.*{message}"):
        inspect_models(strange, mapping=tmp_path / "names.yaml")


def test_embeddings_are_left_out_unless_asked_for(llama, save):
    folder = save("model", llama())
    assert inspect_models(folder).models[folder].model.left_out == ("model.embed_tokens.weight",)
    assert inspect_models(folder, embeddings=True).spectra["role"].iloc[-1] == "embed_tokens"


def test_a_second_stack_with_the_same_names_does_not_take_the_decoders_place(llama, save):
    audio = {n.replace("model.", "audio_tower."): w for n, w in llama(layers=5, seed=1).items()}
    result = inspect_models(save("both", llama() | audio), against=save("text", llama()))
    assert result.changes["relative_change"].tolist() == [0] * 21
    assert result.table("unpaired")["role"].str.startswith("audio_tower.").sum() == 35


def test_a_fused_matrix_is_never_split_by_a_guess(save):
    fused = np.random.default_rng(0).standard_normal((48, 16))
    # Pythia's layout needs the number of heads, and GPT-2's names do not imply its layout.
    with pytest.raises(InputError, match="num_attention_heads"):
        inspect_models(save("a", {"layers.0.attention.query_key_value.weight": fused}, config={}))
    unknown = save("b", {"h.0.attn.c_attn.weight": fused}, config={})
    misshapen = save("c", {"layers.0.self_attn.qkv_proj.weight": fused[:47]}, config={})
    for folder, rows in ((unknown, 48), (misshapen, 47)):
        with pytest.raises(InputError, match=r"holds several matrices.*--no-split"):
            inspect_models(folder)
        assert inspect_models(folder, split=False).spectra["rows"].tolist() == [rows]
