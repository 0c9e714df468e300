"""The checks of the audit. Each passes only on evidence, and gives None where it does not apply."""

from typing import Literal

Status = Literal["passed", "failed", "unknown"]
Outcome = tuple[Status, str]

#: The checks of any run, with what each holds to be true. An imported run may waive them.
OF_ANY_RUN = {
    "scoring": "All runs were scored on the same items, with the same prompts and task versions.",
    "independent_seeds": "No two seeds of a condition are the same run.",
    "checkpoints": "No checkpoint is a copy of another step's.",
    "test_items": "No test item entered training undeclared.",
    "batches": "Each run consumed its corpus's batches, and outside its window its control's.",
    "intervention": "Each intervention changed something.",
    "budget": "Each run has its control's number of steps and tokens.",
    "learning_rate": "Each run has its control's learning rate, unless it declares another.",
    "model": "Each run has the matrices of its control's model, in their shapes.",
    "initial_weights": "Each run starts from its control's weights and optimiser's state.",
    "tokenizer": "Each run has its control's tokenizer.",
    "settings": "No setting differs from the control's undeclared.",
}
#: With those that only a study's own runs have.
CHECKS = {
    "current": "Each run was made from the study's present settings and data.",
    "complete": "Each run ended or diverged, and each checkpoint has its spectra and scores.",
    "weights": "The checkpoints that were measured are those that training wrote.",
    "trunk": "Each branch left from its trunk's state, and replays none of its batches unasked.",
    "twins": "No run trained on a rewrite of a held-out record, or on another twin of one.",
    **OF_ANY_RUN,
}

RERUN = "Run `dvc repro`; if that trains nothing, delete the run's folder first."


def worst_first(status: Status) -> int:
    return ("failed", "unknown", "passed").index(status)
