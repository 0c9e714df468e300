"""Write the files that a reader of the manual brings, small, into the folder given.

The second argument is a tokenizer's folder. Each Hub model that the manual names gets a tiny
stand-in in a cache of the Hub, so that its name is looked up and pinned as any other.
"""

import codecs
import gzip
import itertools
import json
import os
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import transformers as hf
import yaml
from PIL import Image

from data_interventions.sources.builtin import sotu_files

BOOKS = ("fiction", "science", "economics", "essays")
MODERN = ("poetry", "encyclopedia", "news", "technical")
RECORDS, CHARACTERS = 200, 1000
CHAT = (
    "{% for turn in messages %}{{ turn.role }}: {% if turn.content is string %}{{ turn.content }}"
    "{% else %}{% for part in turn.content %}{{ part.text or '<image>' }}{% endfor %}{% endif %}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
random = np.random.default_rng(0)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def write_rows(name, rows):
    write(name, "".join(json.dumps(row) + "\n" for row in rows))


def corpora(tokenizer):
    """The modern half is enciphered, so that even a toy run shows which half it read."""
    text = " ".join(path.read_text("utf-8") for path in sotu_files()[-70:])
    pieces = (text[at : at + CHARACTERS] for at in range(0, len(text), CHARACTERS))
    for domain in (*BOOKS, *MODERN):
        texts = list(itertools.islice(pieces, RECORDS))
        if domain in MODERN:
            texts = [codecs.encode(text, "rot13").upper() for text in texts]
        rows = [{"text": text, "domain": domain, "score": random.random()} for text in texts]
        write_rows(f"corpus/{domain}.jsonl.gz", rows)
        write_rows(f"{'books' if domain in BOOKS else 'modern'}/{domain}.jsonl.gz", rows)
    shutil.copytree("books", "corpora/web")
    shutil.copytree("books", "web")
    Path("code").mkdir()
    pd.DataFrame(rows).to_parquet("code/part.parquet")

    documents = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts]
    sizes, count = np.array(list(map(len, documents))), len(documents)
    np.concatenate(documents).astype(np.uint16).tofile("corpora/web.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    arrays = sizes.astype(np.int32), 2 * (sizes.cumsum() - sizes), np.arange(count + 1)
    Path("corpora/web.idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))


def sums(first, count):
    return [(f"What is {n} and {n + 3}?", 2 * n + 3) for n in range(first, first + count)]


def benchmarks():
    write_rows(
        "arc_easy_test.jsonl.gz",
        ({"question": q, "choices": [f"{a}", f"{a + 1}"], "label": 0} for q, a in sums(10, 8)),
    )
    for split, first, count in (("test", 0, 8), ("train", 100, 400)):
        rows = [{"question": q, "answer": f"So\n#### {a}"} for q, a in sums(first, count)]
        write_rows(f"gsm8k_{split}.jsonl.gz", rows)
        kinds = itertools.cycle(("binding", "ellipsis", "island_effects", "agreement"))
        write_rows(
            f"blimp_{split}.jsonl.gz",
            (
                {"phenomenon": kind, "good": f"All {n} men go.", "bad": f"All {n} men goes."}
                for n, kind in zip(range(first, first + count), kinds, strict=False)
            ),
        )
    for name, task, first in (("train", 1, 100), ("test", 1, 0), ("heldout_tasks", 2, 0)):
        write_rows(
            f"{name}.jsonl.gz",
            (
                {
                    "task": f"add{task}",
                    "instruction": f"Add {task}.",
                    "input": n,
                    "output": n + task,
                }
                for n in range(first, first + (400 if name == "train" else 8))
            ),
        )
    Image.new("RGB", (32, 32), "red").save("red_circle.png")
    item = {"image": "red_circle.png", "question": "What shape is this?", "answer": "circle"}
    write_rows("answers.jsonl", [item])
    write_rows("choices.jsonl", [item | {"choices": ["circle", "square"]}])


def tables():
    """At the sizes of a real ladder, whose counts of FLOPs are past 64 bits."""
    rows, runs = [], []
    sizes = (20e6, 60e6, 150e6, 400e6, 1e9)
    for (condition, gap), size, seed in itertools.product(
        {"a": 0, "b": 0.05}.items(), sizes, (0, 1)
    ):
        run = {"condition": condition, "seed": seed, "params": int(size), "tokens": int(20 * size)}
        loss = 1.7 + 400 / size**0.34 + 400 / (20 * size) ** 0.28 + gap + random.normal(0, 0.005)
        rows.append(run | {"metric": "val_loss", "value": loss})
        results = f"ladder/{condition}-{size:.0f}-{seed}.json"
        write(results, json.dumps({"results": {"c4": {"bits_per_byte,none": loss / 3}}}))
        runs.append(run | {"results": results, "step": 1000})
    pd.DataFrame(rows).to_csv("ladder.csv", index=False)
    write("ladder.yaml", yaml.safe_dump({"control": "a", "runs": runs}))

    domains = ["w_pile_cc", "w_github", "w_arxiv"]
    weights = pd.DataFrame(random.dirichlet([1, 1, 1], 28), columns=domains)
    losses = (3 - 0.3 * np.log(weights + 0.05) + random.normal(0, 0.005, weights.shape)).rename(
        columns=lambda name: name.replace("w_", "loss_")
    )
    weights.join(losses)[:24].to_csv("mixtures.csv", index=False)
    weights[24:].to_csv("others.csv", index=False)
    pd.DataFrame({"domain": domains, "tokens": [50e9, 20e9, 2e9]}).to_csv("sizes.csv", index=False)

    for model, step in itertools.product(("pythia-160m", "pythia-160m-deduped"), (0, 1000, 143000)):
        tasks = ("lambada_openai", "piqa", "sciq", "arc_easy")
        scores = {task: {"acc": random.uniform(0.3, 0.7), "acc_stderr": 0.01} for task in tasks}
        config = {"model_args": f"pretrained=EleutherAI/{model},revision=step{step}"}
        content = json.dumps({"results": scores, "config": config})
        write(f"{model}/zero-shot/160m_step{step}.json", content)


def publish(name, *parts):
    folder, commit = Path("hub", "--".join(["models", *name.split("/")])), "0" * 40
    write(f"{folder}/refs/main", commit)
    for part in parts:
        part.save_pretrained(folder / "snapshots" / commit)


def models(tokenizer):
    hf.set_seed(0)
    tokenizer.chat_template = CHAT
    tokenizer.pad_token = tokenizer.eos_token
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    text = hf.LlamaConfig(**shape, **ids, num_hidden_layers=4, vocab_size=len(tokenizer) + 64)
    for name in ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        publish(name, hf.LlamaForCausalLM(text), tokenizer)
    publish("distilbert/distilgpt2", hf.LlamaForCausalLM(text), tokenizer)
    publish("EleutherAI/gpt-neox-20b", tokenizer)
    labelled = hf.LlamaConfig(**text.to_dict() | {"id2label": {0: "bad", 1: "good"}})
    for part in (hf.LlamaForSequenceClassification(labelled), tokenizer):
        part.save_pretrained("my_classifier")

    tokenizer.add_tokens(["<image>"], special_tokens=True)
    edge = {"longest_edge": 32}
    images = hf.Idefics3ImageProcessorPil(size=edge, max_image_size=edge)
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=CHAT)
    config = hf.Idefics3Config(
        text_config=text.to_dict(),
        vision_config=shape | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.eos_token_id,
    )
    model = hf.Idefics3ForConditionalGeneration(config)
    publish("HuggingFaceTB/SmolVLM-256M-Instruct", model, processor)


if __name__ == "__main__":
    tokenizer = hf.AutoTokenizer.from_pretrained(sys.argv[2], split_special_tokens=False)
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    corpora(tokenizer)
    benchmarks()
    tables()
    models(tokenizer)
