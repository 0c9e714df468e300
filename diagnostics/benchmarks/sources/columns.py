"""Which column of a user's file plays which role."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from shadows_core.errors import InputError, nearest

Shape = Literal["choice", "pair", "generation", "text"]

#: The names that each role goes by, the likeliest first.
NAMES = {
    "question": ("question", "instruction", "prompt", "problem", "query", "goal", "input"),
    "context": ("context", "passage"),
    "input": ("input",),
    "choices": ("choices", "options", "endings"),
    "label": ("label", "gold", "answerkey", "answer_key", "answer_index", "correct", "answer"),
    "answer": ("answer", "answers", "response", "output", "target", "solution", "completion"),
    "final": ("final", "final_answer"),
    "good": ("good", "sentence_good"),
    "bad": ("bad", "sentence_bad"),
    "text": ("text",),
    "kind": ("kind", "phenomenon", "subject", "category", "task"),
    "paraphrase": ("paraphrase",),
}
_QUESTION = ("question", "context", "input", "paraphrase")
_ROLES: dict[Shape, tuple[str, ...]] = {
    "pair": ("good", "bad"),
    "choice": (*_QUESTION, "choices", "label"),
    "generation": (*_QUESTION, "answer", "final"),
    "text": ("text",),
}
ONE_CHOICE = re.compile(r"(?:choice|option|ending|sol)_?(\d+|[a-z])")


@dataclass(frozen=True)
class Columns:
    shape: Shape
    #: Role -> column, as `column_key` spells it.
    roles: Mapping[str, str]
    #: Where each choice has a column of its own.
    choices: tuple[str, ...] = ()

    def __str__(self) -> str:
        roles = {**self.roles, **({"choices": ",".join(self.choices)} if self.choices else {})}
        return ", ".join(f"{role}={column}" for role, column in roles.items())


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def expected_fields(named: Mapping[str, str]) -> tuple[str, ...]:
    """Those by which a reader tells a header or a record from what stands around it."""
    return (*named.values(), *(name for names in NAMES.values() for name in names))


def detect_columns(row: Mapping[str, Any], named: Mapping[str, str], where: str) -> Columns:
    """Read the roles off a first row, whose keys went through `column_key`."""
    found = ", ".join(row)
    named = {role: column_key(column) for role, column in named.items()}
    choices = _choice_columns(row, named.get("choices"))
    for role, column in named.items():
        wanted = choices if role == "choices" and choices else [column]
        if missing := next((name for name in wanted if name not in row), None):
            raise InputError(
                f'{where}: no field "{missing}" (found: {found}).{nearest(missing, list(row))} '
                f"Set fields.{role} to one of these."
            )
    free = [name for name in row if name not in named.values()]
    guessed = {role: next((n for n in names if n in free), None) for role, names in NAMES.items()}
    roles = {role: column for role, column in guessed.items() if column} | named
    if roles.get("input") == roles.get("question"):
        roles.pop("input", None)

    shape = _shape(set(named), bool(choices) and "choices" in named)
    shape = shape or _shape(set(roles), bool(choices))
    if shape is None:
        raise InputError(
            f"{where}: cannot tell what the items are from the fields {found}. A benchmark has "
            "question, choices and label; good and bad; question and answer or final; or text. "
            "Rename the fields, or name them with fields.ROLE=FIELD."
        )
    roles = {role: roles[role] for role in (*_ROLES[shape], "kind") if role in roles}
    if idle := sorted(named.keys() - roles.keys() - {"image"}):
        raise InputError(
            f"{where}: fields.{idle[0]} does nothing, since these items take "
            f"{', '.join(_ROLES[shape])} and kind. Remove it, or give its column such a role."
        )
    needed = {"pair": ("good", "bad"), "choice": ("question", "label"), "generation": ("question",)}
    for role in needed.get(shape, ()):
        if role not in roles:
            raise InputError(
                f'{where}: no field "{role}" (found: {found}). Add it, or set fields.{role}.'
            )
    return Columns(shape, roles, choices if shape == "choice" else ())


def _shape(roles: set[str], has_choice_columns: bool) -> Shape | None:
    if has_choice_columns or "choices" in roles:
        return "choice"
    if roles & {"good", "bad"}:
        return "pair"
    if roles & {"answer", "final"}:
        return "generation"
    return "text" if "text" in roles else None


def _choice_columns(row: Mapping[str, Any], named: str | None) -> tuple[str, ...]:
    if named is not None:
        listed = named not in row and "," in named
        return tuple(name.strip("_") for name in named.split(",")) if listed else ()
    if any(name in row for name in NAMES["choices"]):
        return ()
    marks = {name: match[1] for name in row if (match := ONE_CHOICE.fullmatch(name))}
    columns = sorted(marks, key=lambda name: (len(marks[name]), marks[name]))
    if not columns:
        letters = string.ascii_lowercase
        columns = [letter for i, letter in enumerate(letters) if set(letters[: i + 1]) <= set(row)]
    return tuple(columns) if len(columns) > 1 else ()
