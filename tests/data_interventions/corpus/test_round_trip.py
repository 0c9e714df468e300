"""Export two conditions, train them with transformers' Trainer as the manual does, and import."""

import re
from pathlib import Path

import pytest

import benchmark_shadows as shadows
from data_interventions.corpus.export import export_corpus
from shadows_core.errors import InputError

MANUAL = Path(shadows.__file__).parents[1] / "docs/other-trainers.md"


def train(name, tokenizer, order="sequential"):
    import transformers

    (code,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    quiet = "report_to=[], disable_tqdm=True, logging_steps=1, dataloader_pin_memory=False"
    scope = {}
    exec(code.replace('"sequential"', f'"{order}", {quiet}'), scope)
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    scope["train"](transformers.LlamaForCausalLM(config), f"{name}.npy", f"{order}/{name}")
    for checkpoint in Path(order, name).glob("checkpoint-*"):
        tokenizer.save_pretrained(checkpoint)
    shadows.evaluate(f"{order}/{name}", "text.csv", out=f"{order}/{name}/scores")
    files = {"results": "scores", "logs": "*/trainer_state.json", "checkpoints": "checkpoint-*"}
    files = {key: f"{order}/{name}/{glob}" for key, glob in files.items()}
    return {
        "condition": name,
        "corpus": f"{name}.npy",
        "batches": f"{order}/{name}/batches.csv",
        **files,
    }


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_trainers_runs_pass_the_audit_until_one_is_shuffled(
    bench, control, tmp_path, monkeypatch
):
    from transformers import AutoTokenizer

    monkeypatch.chdir(tmp_path)
    Path("text.csv").write_text("text\n" + "".join(f"The law of {n} is news.\n" for n in range(5)))
    treated = bench.build({"op": "filter", "field": "domain", "matches": "law"}, window=(0.5, 1))
    for name, built in (("plain", control), ("law", treated)):
        export_corpus(built.corpus, Path(f"{name}.npy"))
    steps = control.corpus.shape.steps
    tokenizer = AutoTokenizer.from_pretrained(bench.pool.folder / "tokenizer")
    plain, law = (train(name, tokenizer) for name in ("plain", "law"))

    law |= {"window": [steps // 2, steps]}
    result = shadows.import_runs({"control": "plain", "runs": [plain, law]})
    not_passed = result.audit.query("status != 'passed'").set_index("check")["status"].to_dict()
    # The scores of `shadows evaluate` do not state their shots.
    assert not_passed == dict.fromkeys(("scoring", "test_items"), "unknown")
    losses = result.training.pivot(index="step", columns="condition", values="loss")
    assert (losses["plain"] == losses["law"]).tolist() == [s < steps // 2 for s in range(steps)]
    assert {"text/bits_per_byte", "median_alpha"} <= set(result.contrasts["metric"])

    shuffled = train("law", tokenizer, order="random")
    with pytest.raises(
        InputError, match=rf"law, seed 0: batches: {steps} of its {steps} batches"
    ) as refusal:
        shadows.import_runs({"control": "plain", "runs": [plain, shuffled]})
    assert 'train_sampling_strategy is "random", but "sequential"' in str(refusal.value)
