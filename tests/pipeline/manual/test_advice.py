"""The commands, flags and keys that messages name exist, and are spelt as they are accepted."""

import ast
import dataclasses
import re
import shlex
import typing
from pathlib import Path

import pytest
import typer
import yaml
from dvc.cli import parse_args

import pipeline
from pipeline.cli import build_app
from pipeline.config.params import add_overrides
from pipeline.config.settings import Settings

PROJECT = Path(pipeline.__file__).parent.parent
PACKAGES = ("pipeline", "data_interventions", "train", "diagnostics", "shadows_core")
#: Stands for each expression of an f-string.
ANY = "ANY"
OF_OTHER_PROGRAMS = {"--gres", "--wrap", "--name", "--log_samples", "--output_path"}
OF_OTHER_TRAINERS = "token_export.py"
FILES = re.compile(r"\.(py|json|csv|yaml|safetensors|bin|npy)$")


def messages(path):
    """Every string with a space that is no docstring."""
    passed = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Expr):
            passed.add(node.value)
        elif isinstance(node, ast.JoinedStr):
            passed.update(node.values)
            parts = (part.value if isinstance(part, ast.Constant) else ANY for part in node.values)
            yield "".join(parts)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in passed:
            yield node.value


@pytest.fixture(scope="module")
def named():
    """What a pattern finds in the messages, each with a file that has it."""
    paths = (path for package in PACKAGES for path in (PROJECT / package).rglob("*.py"))
    texts = [(path, text) for path in paths for text in messages(path) if " " in text]

    def named(pattern):
        found = {hit: path.name for path, text in texts for hit in re.findall(pattern, text)}
        assert found
        return found.items()

    return named


@pytest.fixture(scope="module")
def flags():
    """By command, such as `corpus export`."""

    def walk(name, command):
        options = (flag for one in command.params for flag in (*one.opts, *one.secondary_opts))
        yield name.strip(), set(options)
        for word, child in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", child)

    return dict(walk("", typer.main.get_command(build_app())))


def test_a_shadows_command_exists_and_has_its_flags(named, flags):
    wrong = []
    for line, file in named(r"`shadows ([^`]+)`"):
        first, *rest = line.split()
        command = f"{first} {rest[0]}" if rest and f"{first} {rest[0]}" in flags else first
        given = {word.partition("=")[0] for word in rest if word.startswith("-")}
        if first != ANY and not (command in flags and given <= flags[command]):
            wrong.append((file, line))
    assert wrong == []


def test_a_flag_alone_is_that_of_some_command(named, flags):
    known = OF_OTHER_PROGRAMS.union(*flags.values())
    outside_commands = r"`[^`]*`|(?<![\w(-])(--[a-z][a-z_-]*[a-z])\b(?!-)"
    unknown = [(flag, file) for flag, file in named(outside_commands) if flag and flag not in known]
    assert [(flag, file) for flag, file in unknown if file != OF_OTHER_TRAINERS] == []


def test_a_dvc_command_parses_and_names_stages(named):
    stages = yaml.safe_load((PROJECT / "dvc.yaml").read_text())["stages"]
    for line, file in named(r"`dvc ((?!plots`)[^`]+)`"):
        arguments = parse_args(shlex.split(line))
        if arguments.cmd == "repro":
            assert {name.partition("@")[0] for name in arguments.targets} <= {*stages, ANY}, file


def is_key(kind, parts):
    if not parts or kind is typing.Any or ANY in parts[0]:
        return True
    if dataclasses.is_dataclass(kind):
        fields = typing.get_type_hints(kind)
        return parts[0] in fields and is_key(fields[parts[0]], parts[1:])
    if typing.get_origin(kind) is dict:
        return is_key(typing.get_args(kind)[1], parts[1:])
    return any(is_key(option, parts) for option in typing.get_args(kind))


GROUPS = "|".join(field.name for field in dataclasses.fields(Settings))
KEY = rf"(?:{GROUPS})(?:\.\w+)+"


def test_a_dotted_key_is_a_setting(named):
    keys = named(rf"(?<![\w./]){KEY}(?![\w(])")
    wrong = [(key, file) for key, file in keys if not is_key(Settings, key.split("."))]
    assert [(key, file) for key, file in wrong if not FILES.search(key)] == []


def test_an_override_has_a_plus_if_and_only_if_it_needs_one(named):
    """In the default study. A key under a name of the user's own may be there or not."""
    params, wrong = yaml.safe_load((PROJECT / "params.yaml").read_text()), []
    for (sign, key), file in named(rf"(?<![\w.+])(\+*)({KEY})="):
        *path, last = key.split(".")
        parent = params
        for part in path:
            parent = parent.get(part) or {}
        if ANY in last or sign == "++":
            continue
        if not sign and last not in parent:  # `configure` adds it to a key that conf/ leaves out
            sign = add_overrides(PROJECT / "conf", [], [f"{key}=null"])[-1].partition(key)[0]
        if bool(sign) == (last in parent):
            wrong.append((key, file))
    assert wrong == []


def test_a_choice_is_a_file_of_its_group(named):
    for (group, option), file in named(rf"(?<![\w.+])({GROUPS})=([a-z_]+)\b"):
        folder = PROJECT / "conf" / group
        assert not folder.exists() or (folder / f"{option}.yaml").exists(), file
