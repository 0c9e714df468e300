"""From a record to an example: prompt and response fields, Alpaca, chat messages, or LLaVA."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from data_interventions.instructions.example import IMAGE_MARK, Example
from shadows_core.errors import InputError
from shadows_core.records import look_up

#: The fields that each role is looked for in, the first found winning.
NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("instruction", "prompt", "question", "query", "problem"),
    "input": ("input", "context"),
    "response": ("response", "output", "completion", "answer", "solution", "target"),
    "system": ("system", "system_prompt"),
    "image": ("image", "images", "image_path"),
    "task": ("task",),
    "category": ("category",),
}
LONGEST_CHARACTERS = 1_000_000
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


def parse_record(record: Mapping[str, Any], chosen: Mapping[str, str], id: str) -> Parsed:
    """`chosen` maps roles to fields. An `InputError` gives the cause and remedy, and no place."""

    def find(role: str) -> Any:
        for name in [chosen[role]] if role in chosen else NAMES[role]:
            try:
                if (value := look_up(record, name)) is not None:
                    return value
            except KeyError:
                continue
        return None

    def text(role: str) -> str:
        return _text(find(role), role)

    prompt, response, given = find("prompt"), find("response"), ""
    flat = "messages" not in chosen and {"prompt", "response"} & set(chosen)
    messages = None if flat else find("messages") or None
    if messages is None and isinstance(prompt, list) and isinstance(response, list):
        messages = prompt + response  # TRL's conversational prompt and completion
    if messages is not None:
        system, turns = _conversation(messages)
    elif response is None or (prompt is None and find("input") is None):
        role = "response" if response is None else "prompt"
        raise InputError(
            f"no {role} (found: {', '.join(map(str, record)) or 'no field'}). Name its field with "
            f"+instructions.fields.{role}=NAME, or give `messages`."
        )
    else:
        system, turns, given = "", [(text("prompt"), text("response"))], text("input")
        if not turns[0][0]:  # as in data with only `input` and `output`
            turns, given = [(given, turns[0][1])], ""

    image = _one_image(find("image"))
    if image is None and messages is not None:
        image = _one_image(list(_inline_images(messages)))
    if image is not None:
        turns = [(_unmarked(request), answer) for request, answer in turns]
        given = _unmarked(given)
    (first, answer), *later = turns
    example = Example(
        *(id, first, answer, given, system or text("system"), tuple(later)),
        task=text("task"),
        category=text("category"),
    )
    if len(example.text) > LONGEST_CHARACTERS:
        raise InputError(f"it has over {LONGEST_CHARACTERS:,} characters. Remove it.")
    return Parsed(example, image)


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
        name = str(message.get("role", message.get("from"))).lower()
        if name not in _SPEAKERS:
            raise InputError(
                f'a message is from "{name}". Only {", ".join(_SPEAKERS)} can speak; convert it.'
            )
        text = _content(message.get("content", message.get("value")))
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
        try:
            messages = json.loads(messages)
        except (ValueError, RecursionError):
            messages = None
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
