"""A user's own operation, named by its dotted path.

A function `f(document, **settings)` keeps the documents for which it is true or, if it is
annotated `-> str`, gives their new text. A dataclass with `apply` is an operation as it stands.
"""

import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.fields import is_null, shard_documents
from data_interventions.corpus.rewriting import Flawed, rewrite
from data_interventions.corpus.user_files import UserCode, import_users
from data_interventions.operations import Operation, is_custom
from data_interventions.pool.store import Pool
from data_interventions.sources.documents import Document
from shadows_core.errors import InputError, nearest
from shadows_core.schema import parse

_FALSE, TRUE, _NONE, _NAN = range(4)


def load(name: str, settings: Mapping[str, Any], key: str) -> Operation:
    target = _find(name, key)
    if isinstance(target, type) and dataclasses.is_dataclass(target) and hasattr(target, "apply"):
        operation: Any = parse(target, settings, key)
        return operation  # type: ignore[no-any-return]
    if not inspect.isfunction(inspect.unwrap(target)) or not inspect.signature(target).parameters:
        raise InputError(
            f'{key}.op: "{name}" is no operation. Make it a function of a document, or a '
            "dataclass with a method apply(draw, context)."
        )
    hints = _hints(target)
    gives_text = str in (hints.get("return"), *get_args(hints.get("return")))
    return (Rewrite if gives_text else Keep)(
        UserCode(name, settings), _checked(target, settings, key), key
    )


def load_function(name: str, arguments: Mapping[str, Any], key: str) -> "Function":
    """A function whose results are values to filter by."""
    function = load(name, arguments, key) if is_custom(name) else None
    if not isinstance(function, Function):
        raise InputError(
            f'{key}: "{name}" is no function of a document. Name one as module.function.'
        )
    return function


def _find(name: str, key: str) -> Any:
    module_name, _, attribute = name.rpartition(".")
    try:
        module = import_users(module_name)
    except Exception as error:
        raise InputError(
            f'{key}.op: "{module_name}" does not import ({_described(error)}). '
            "Put it in the study's folder or install it, and mend any error in it."
        ) from None
    if not hasattr(module, attribute):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(
            f'{key}.op: {module.__file__} has no "{attribute}".{nearest(attribute, public)} '
            "If that is not your file, give your module another name."
        )
    return getattr(module, attribute)


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function)
    except NameError:  # a type that is imported only for checking
        gives_text = str(function.__annotations__.get("return")).startswith("str")
        return {"return": str} if gives_text else {}


def _checked(function: Callable[..., Any], settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The settings, validated against the function's parameters after the first."""
    hints, parameters = _hints(function), list(inspect.signature(function).parameters.values())[1:]
    if any(p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in parameters):
        return dict(settings)
    fields = [
        (p.name, hints.get(p.name, Any), None if p.default is not p.empty else dataclasses.field())
        for p in parameters
    ]
    parsed: Any = parse(dataclasses.make_dataclass("Settings", fields, kw_only=True), settings, key)
    return {name: getattr(parsed, name) for name in settings}


def _described(error: Exception) -> str:
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)[1:]
        if "importlib" not in f.filename and f.name != "import_users"
    ]
    place = f"{frames[0].filename} line {frames[0].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Function:
    code: UserCode
    arguments: dict[str, Any]
    key: str

    @property
    def name(self) -> str:
        return self.code.name

    def results(self, documents: Iterator[Document]) -> list[Any]:
        function, results = _find(self.name, self.key), []
        with self.code.running() as opened:
            for document in documents:
                try:
                    with opened:
                        results.append(function(document, **self.arguments))
                except Exception as error:
                    raise InputError(
                        f"{self.key}: {self.name} failed ({_described(error)}) on the document "
                        f"that starts {document.text[:60]!r}. A document has .text, .domain and "
                        ".fields."
                    ) from None
        return results


class Keep(Function):
    def apply(self, draw: Draw, context: Context) -> Draw:
        key = [context.fingerprint, "verdicts"]
        verdicts = context.registry.measure(draw.documents, key, self._of_shard)
        self.require_answers(verdicts)
        return context.drop(draw, verdicts != TRUE, f"rejected by {self.name}")

    def require_answers(self, verdicts: NDArray[np.int8]) -> None:
        # None is the only "no" of a function such as `re.search`. Beside False it is no answer.
        lacks = (verdicts == _NAN) | ((verdicts == _NONE) & (verdicts == _FALSE).any())
        if lacks.any():
            raise InputError(
                f"{self.key}: {self.name} gave no value (None or NaN) for {int(lacks.sum()):,} "
                f"of the {len(verdicts):,} documents on offer. Return True or False for each."
            )

    def _of_shard(self, pool: Pool, shard: int) -> NDArray[np.int8]:
        return self.verdicts(shard_documents(pool, shard))

    def verdicts(self, documents: Iterator[Document]) -> NDArray[np.int8]:
        results = self.results(documents)
        if any(isinstance(result, str) and result for result in results):
            raise InputError(
                f"{self.key}: {self.name} returned text. To rewrite documents, annotate it "
                "with `-> str`; to filter them, return True or False."
            )
        return np.fromiter(map(_verdict, results), np.int8)


def _verdict(result: Any) -> int:
    if is_null(result):
        return _NONE if result is None else _NAN
    return TRUE if result else _FALSE


class Rewrite(Function):
    rewrites = True

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        return rewrite(draw, context, self.texts)

    def texts(self, documents: Sequence[Document]) -> Iterator[str | Flawed]:
        for result in self.results(iter(documents)):
            if result is not None and not isinstance(result, str):
                raise InputError(
                    f"{self.key}: {self.name} returned {result!r:.40}. Return text, or None to "
                    "drop the document."
                )
            yield Flawed(f"rejected by {self.name}") if result is None else result
