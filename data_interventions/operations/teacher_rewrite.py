"""Frequency, as in the paper: a teacher model normalises the text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from xxhash import xxh3_128_hexdigest

from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.rewriting import Flawed, rewrite
from data_interventions.execution import ExecutionContext
from data_interventions.sources.documents import Document
from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.hub import model_folder
from shadows_core.inputs import require_unchanged
from shadows_core.progress import progress
from shadows_core.versions import declared_version

_ANSWER = Format("benchmark-shadows-teacher-answer", 1)
_PROMPT = (
    "Rewrite the text below in plain language. Keep its meaning. Use only common words and "
    "simple sentences. Reply with the rewritten text and nothing else.\n\n{text}"
)


@dataclass(frozen=True)
class TeacherRewrite:
    model: str
    revision: str | None = None
    prompt: str = _PROMPT
    #: 0 takes the likeliest token. Above it, a document's sample depends on its text and `seed`.
    temperature: float = 0.0
    seed: int = 0
    #: An answer that is not finished at this many times the document's tokens is cut off.
    max_growth: float = 2.0
    #: Whether cut-off answers are trained on. Either way they are counted.
    keep_cut_off: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    batch_size: int = 16

    def __post_init__(self) -> None:
        if self.prompt.count("{text}") != 1:
            raise InputError("prompt should hold {text} once, where the document goes.")
        if self.temperature < 0 or self.max_growth <= 0 or self.batch_size < 1:
            raise InputError("temperature should be 0 or more; max_growth and batch_size, above 0.")

    def inputs(self, files: Files, key: str) -> str:
        return files.model_fingerprint(self.model)

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        model_folder(execution.files.model(self.model), self.revision)

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        execution = context.registry.execution
        determining = replace(self, batch_size=1, keep_cut_off=False)
        code = declared_version("teacher")
        answers = (
            execution.cache
            / "teacher"
            / fingerprint([determining, self.inputs(execution.files, ""), code])
        )
        rewriter = partial(self._texts, execution.files.model(self.model), answers)
        return rewrite(draw, context, rewriter, execution.model_executor)

    def _texts(
        self, model: str, answers: Path, documents: Sequence[Document]
    ) -> Iterator[str | Flawed]:
        def place(text: str) -> Path:
            name = xxh3_128_hexdigest(text.encode())
            return answers / name[:3] / f"{name}.json"

        texts = {document.text for document in documents}
        waiting = sorted((t for t in texts if not place(t).exists()), key=lambda t: (len(t), t))
        with progress("Teacher", len(texts), done=len(texts) - len(waiting)) as advance:
            for first in range(0, len(waiting), self.batch_size):
                from data_interventions.text.teacher import load_teacher

                batch = waiting[first : first + self.batch_size]
                teacher = load_teacher(model, self.revision, self.precision)
                given = teacher.answer(
                    batch, self.prompt, self.max_growth, self.temperature, self.seed
                )
                require_unchanged()
                for text, answer in zip(batch, given, strict=True):
                    _ANSWER.write(place(text), vars(answer))
                advance(len(batch))
        for document in documents:
            stored = _ANSWER.read(place(document.text))
            text, flaw = stored["text"], stored["flaw"]
            yield Flawed(flaw, text if text and self.keep_cut_off else None) if flaw else text
