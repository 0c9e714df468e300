"""A fingerprint of the code that a module can run, taken without importing it."""

import ast
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.inputs import note_inputs

_PROJECT = frozenset({"pipeline", "data_interventions", "train", "diagnostics", "shadows_core"})

#: Modules that determine no result, so that editing them reruns nothing.
_INERT = frozenset(
    f"shadows_core.{name}"
    for name in (
        *("atomic", "code", "errors", "formats", "hub", "imports", "process", "progress"),
        *("inputs", "pins", "schema", "versions"),
    )
)
#: Other files in a package, such as an editor's backups, are not code.
_DATA_SUFFIXES = (".yaml", ".html", ".css", ".js")
_TYPE_CHECKING = ("TYPE_CHECKING", "typing.TYPE_CHECKING")


def code_fingerprint(*modules: str) -> str:
    """The fingerprint of these modules, what they import, and their packages' data files.

    Imports are followed within this project or, from a user's module, within the user's own package
    or folder. Those inside functions count, and those under `if TYPE_CHECKING` do not. Nor do
    comments and docstrings.
    """
    return fingerprint(code_files(*modules))


def code_files(*modules: str) -> dict[str, str]:
    """The fingerprint of each module that `code_fingerprint` covers."""
    own_roots: set[Path] = set()
    tops = {name.partition(".")[0] for name in modules}
    for name in modules:
        if _locate(name) is None:
            raise InputError(f'There is no Python module "{name}". Check its dotted path.')
    for top in tops - _PROJECT:
        own_roots |= {root for root in _roots(top) if not root.name.endswith("-packages")}

    found: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if top in _PROJECT:
            followed = not tops.isdisjoint(_PROJECT)
        else:
            followed = top in tops or not own_roots.isdisjoint(_roots(top) if own_roots else ())
        if name in found or name in _INERT or not followed or not (path := _locate(name)):
            continue
        if top not in _PROJECT:
            note_inputs([path])
        status = path.stat()
        found[name], imports = _read(name, path, status.st_mtime_ns, status.st_size)
        if path.name == "__init__.py" and top in _PROJECT:
            found[name] = fingerprint([found[name], _data_files(path.parent)])
        pending += [*imports, parent] if parent else imports
    return found


def code_paths(module: str) -> set[Path]:
    """The files of the modules that `code_fingerprint` covers."""
    return {path.absolute() for name in code_files(module) if (path := _locate(name))}


def _roots(top: str) -> list[Path]:
    """The folders that hold a top-level module or package."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.origin else [])
    return [Path(place).parent for place in places]


def _locate(name: str) -> Path | None:
    *packages, last = name.split(".")
    for root in _roots(name.partition(".")[0]):
        folder = root.joinpath(*packages)
        # Listing the folder keeps a class `Run` from matching `run.py` on macOS.
        with suppress(OSError):
            entries = os.listdir(folder)  # noqa: PTH208
            if last in entries and (path := folder / last / "__init__.py").is_file():
                return path
            if f"{last}.py" in entries and (path := folder / f"{last}.py").is_file():
                return path
    return None


def _data_files(package: Path) -> dict[str, str]:
    """Templates and tables that ship in a package, those of its subpackages left out."""
    files = {}
    for entry in package.iterdir():
        if entry.name.startswith((".", "__")) or entry.name == "template":
            continue
        if entry.suffix in _DATA_SUFFIXES:
            files[entry.name] = file_fingerprint(entry)
        elif entry.is_dir() and not (entry / "__init__.py").exists():
            files |= {f"{entry.name}/{name}": value for name, value in _data_files(entry).items()}
    return files


@cache
def _read(name: str, path: Path, *_version: int) -> tuple[str, tuple[str, ...]]:
    """A module's fingerprint and imports. Every stage asks, so the answers are kept on disk."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    source = path.read_bytes()
    memo = _memo_folder() / hashlib.sha256(package.encode() + b":" + source).hexdigest()
    with suppress(OSError, ValueError):
        digest, imports = json.loads(memo.read_bytes())
        return digest, tuple(imports)
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{path} line {error.lineno}: {error.msg}. Mend the code.") from None
    imports = tuple(_strip_and_list_imports(tree, package))
    answer = fingerprint(ast.unparse(tree)), imports
    with suppress(OSError), atomic_file(memo) as scratch:
        scratch.write_text(json.dumps(answer))
    return answer


@cache
def _memo_folder() -> Path:
    reader = fingerprint([sys.version, file_fingerprint(Path(__file__))])
    return user_cache_path("benchmark-shadows") / "code" / reader


def _strip_and_list_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Remove docstrings in place, and yield every name that may be an imported module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):  # a relative one outside a package, which can import nothing
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
    elif isinstance(node, ast.If) and ast.unparse(node.test) in _TYPE_CHECKING:
        node.body = []
    elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
        del node.body[0]
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _strip_and_list_imports(child, package)
