"""From a record to an example: prompt and response fields, Alpaca, chat messages, or LLaVA."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from data_interventions.instructions.example import IMAGE_MARK, Example
from data_interventions.text.words import normalised
from shadows_core.errors import InputError, note
from shadows_core.records import field_value, has_field, parse_cell

_QUESTIONS = ("question", "query", "problem")
#: The fields that each role is looked for in; the first that has a value wins.
NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("instruction", "prompt", *_QUESTIONS),
    "input": ("input", "context"),
    "response": ("response", "output", "completion", "answer", "solution", "target"),
    "system": ("system", "system_prompt"),
    "image": ("image", "images", "image_path"),
    "task": ("task",),
    "category": ("category",),
}
LONGEST_CHARACTERS = 1_000_000
_SHORTEST_COPY = 8
# Where LLaVA's records put the mark. Elsewhere, a text may merely speak of the tag.
_PLACE_FOR_AN_IMAGE = re.compile(f"^{IMAGE_MARK}|\n{IMAGE_MARK}$")
_PART_OF_A_REQUEST = re.compile(
    r"(?i)history|context|passage|paragraph|choices|options|b|(choice|option)[_ ]?(2|b)"
)
_SPEAKERS = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


@dataclass(frozen=True)
class Parsed:
    example: Example
    #: Its image as the record gives it, still to be loaded; None without one.
    image: Any
    #: The fields that it was made from, and those with a value that is no part of it.
    used: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Roles:
    """A record's fields by what they mean."""

    record: Mapping[str, Any]
    chosen: Mapping[str, str | None]
    #: The fields whose values were taken, in lower case.
    taken: set[str] = field(default_factory=set)

    def names(self, role: str) -> Sequence[str]:
        return list(filter(None, [self.chosen[role]])) if role in self.chosen else NAMES[role]

    def has(self, role: str) -> bool:
        return any(has_field(self.record, name) for name in self.names(role))

    def value(self, role: str) -> Any:
        return self.first(self.names(role))

    def first(self, names: Sequence[str]) -> Any:
        for name in names:
            if (value := field_value(self.record, name)) is not None:
                self.taken.update({name.casefold(), name.casefold().partition(".")[0]})
                return value
        return None

    def text(self, role: str) -> str:
        return _text(self.value(role), role)


def parse_record(record: Mapping[str, Any], chosen: Mapping[str, str | None], id: str) -> Parsed:
    """`chosen` maps roles to fields. An `InputError` gives the cause and remedy, and no place."""
    roles = _Roles(record, chosen)
    image, messages = _one_image(roles.value("image")), _messages(roles)
    reads_images = bool(roles.names("image"))
    if messages is None:
        system, (prompt, given) = "", _request(roles)
        turns = [(prompt, roles.text("response"))]
    else:
        (system, turns), given = _conversation(messages), ""
        if image is None and reads_images:
            image = _one_image(list(_inline_images(messages)))
    if image is not None or not reads_images:
        turns = [(_unmarked(request), answer) for request, answer in turns]
        given = _unmarked(given)
    elif any(_PLACE_FOR_AN_IMAGE.search(request) for request, _ in turns):
        raise InputError(
            f"it has a place for an image ({IMAGE_MARK}), but none. Add it, or name its field "
            "with +instructions.fields.image=NAME."
        )
    (first, answer), *later = turns
    example = Example(
        *(id, first, answer, given, system or roles.text("system"), tuple(later)),
        task=roles.text("task"),
        category=roles.text("category"),
    )
    if len(example.text) > LONGEST_CHARACTERS:
        raise InputError(f"it has over {LONGEST_CHARACTERS:,} characters. Remove it.")
    used = tuple(name for name in record if name.strip().casefold() in roles.taken)
    unused = (n for n in record if n not in used and _adds_to(example, field_value(record, n)))
    return Parsed(example, image, used, tuple(unused))


def check_unused(parsed: Parsed, chosen: Mapping[str, str | None], place: str) -> None:
    """Say which fields are not trained on, and refuse one that looks like part of the request."""
    parts = [name for name in parsed.unused if _PART_OF_A_REQUEST.fullmatch(name.strip())]
    is_chat = set(NAMES["messages"]) & set(map(str.casefold, parsed.used))
    if parts and not (is_chat or {"messages", "prompt", "input"} & set(chosen)):
        raise InputError(
            f'{place}: "{parts[0]}" looks like part of the request, and would be left out. Move it '
            f"into the prompt, set +instructions.fields.input={parts[0]} if it is text, or go on "
            "without it by naming the prompt's field with +instructions.fields.prompt=NAME."
        )
    note(
        f"instructions: examples are made from the fields {', '.join(parsed.used)}. Not used: "
        f"{', '.join(parsed.unused[:20])}."
    )


def _adds_to(example: Example, value: Any) -> bool:
    """False for no value, and for text that the example has already."""
    if isinstance(value, str) and len(value) > _SHORTEST_COPY and value.strip() in example.text:
        return False
    return value not in (None, [], {}, "[]")


def _messages(roles: _Roles) -> Any:
    """None for a record whose prompt and response are fields."""
    is_flat = "messages" not in roles.chosen and {"prompt", "response"} & set(roles.chosen)
    if not is_flat and (messages := roles.value("messages")):
        return messages
    prompt, response = roles.value("prompt"), roles.value("response")
    if isinstance(prompt, str) and isinstance(response, str):  # perhaps cells of a table
        prompt, response = _chat_in(prompt), _chat_in(response)
    if isinstance(prompt, list) and isinstance(response, list):
        return prompt + response  # TRL's conversational prompt and completion
    return None


def _chat_in(cell: str) -> list[Any] | None:
    found = parse_cell(cell) if cell.startswith("[{") else None
    return found if found and all(isinstance(m, dict) and "role" in m for m in found) else None


def _request(roles: _Roles) -> tuple[str, str]:
    """The prompt, and the input that goes with it."""
    if not roles.has("response") or not (roles.has("prompt") or roles.has("input")):
        role = "prompt" if roles.has("response") else "response"
        raise InputError(
            f"no {role} (found: {', '.join(map(str, roles.record)) or 'no field'}). Name its "
            f"field with +instructions.fields.{role}=NAME, or give `messages`."
        )
    prompt, given = roles.text("prompt"), roles.text("input")
    if not prompt:  # as in data with only `input` and `output`
        return given, ""
    is_detected = not {"prompt", "input"} & set(roles.chosen)
    if is_detected and field_value(roles.record, "instruction"):
        # Beside an instruction, a question is what it applies to.
        question = _text(roles.first(_QUESTIONS), "input")
        if question not in (prompt, given):
            given = f"{given}\n{question}".strip()
    return prompt, given


def _first_value(record: Mapping[str, Any], names: Sequence[str]) -> Any:
    values = (field_value(record, name) for name in names)
    return next((value for value in values if value is not None), None)


def _unmarked(text: str) -> str:
    return text.replace(IMAGE_MARK, "").strip()


def _text(value: Any, role: str) -> str:
    if isinstance(value, list | Mapping | bytes):
        raise InputError(
            f"its {role} is a {type(value).__name__} and no text. Name another field with "
            f"+instructions.fields.{role}=NAME."
        )
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    # JSON can spell half a character, which no tokenizer takes.
    return text.replace("\r\n", "\n").strip().encode(errors="replace").decode()


def _conversation(messages: Any) -> tuple[str, list[tuple[str, str]]]:
    """The system text and the turns. A last request with no response teaches nothing, and goes."""
    system, turns, pending = [], [], []
    for message in _as_list(messages):
        name = normalised(str(_first_value(message, ("role", "from"))))
        if name not in _SPEAKERS:
            raise InputError(
                f'a message is from "{name}". Only {", ".join(_SPEAKERS)} can speak; convert it.'
            )
        text = _content(_first_value(message, ("content", "value")))
        if _SPEAKERS[name] == "system":
            system.append(text)
        elif _SPEAKERS[name] == "user":
            pending.append(text)
        elif pending:
            turns.append(("\n".join(pending), text))
            pending = []
        elif turns:
            turns[-1] = (turns[-1][0], f"{turns[-1][1]}\n{text}")
        else:
            system.append(text)  # a greeting answers nothing
    return "\n".join(system), turns or [("\n".join(pending), "")]


def _as_list(messages: Any) -> list[Mapping[str, Any]]:
    if isinstance(messages, str):  # a cell of a table
        messages = parse_cell(messages)
    if not isinstance(messages, list) or not all(isinstance(m, Mapping) for m in messages):
        raise InputError('its messages are no list of {"role": ..., "content": ...}. Mend it.')
    return messages


def _content(content: Any) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
        return "\n".join(filter(None, (_text(part, "messages") for part in parts)))
    return _text(content, "messages")


def _inline_images(messages: Any) -> Iterator[Any]:
    for message in _as_list(messages):
        content = message.get("content")
        for part in content if isinstance(content, list) else ():
            if isinstance(part, Mapping) and str(part.get("type")).startswith("image"):
                keys = ("image", "path", "url", "image_url")
                image = next(filter(None, map(part.get, keys)), None)
                if image is None:
                    raise InputError("a message has a place for an image, but none. Add it.")
                yield image.get("url", image) if isinstance(image, Mapping) else image


def _one_image(value: Any) -> Any:
    if isinstance(value, list) and len(value) > 1:
        raise InputError(f"it has {len(value)} images, and an example takes one. Split it.")
    value = next(iter(value), None) if isinstance(value, list) else value
    return None if isinstance(value, str) and not value.strip() else value
