"""Vega's JavaScript engine, in a process of its own.

V8 reserves over 64 GB of address space as it starts, and aborts its process where it may not, as
under `ulimit -v`. This file is also that process's program, so it imports nothing of ours.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any
from xml.sax.saxutils import escape


class RenderError(Exception):
    """Its text is the cause, as a clause."""


def library() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script."""
    (content,) = _run([{"format": "js"}])
    if isinstance(content, RenderError):
        raise content
    return content.decode()


def render(drawings: Sequence[tuple[str, str]]) -> list[bytes | RenderError]:
    """For each Vega-Lite specification, as JSON, and format: the file, or why there is none."""
    return _run([{"spec": spec, "format": kind} for spec, kind in drawings]) if drawings else []


def _run(requests: list[dict[str, str]]) -> list[bytes | RenderError]:
    # Without -P this folder would come first on the path, and its `numbers` hide Python's.
    command, env = [sys.executable, "-P", __file__], os.environ | {"RUST_BACKTRACE": "0"}
    try:
        done = subprocess.run(
            command, input=json.dumps(requests).encode(), capture_output=True, env=env
        )
    except OSError as error:
        return [RenderError(f"the renderer could not start ({error.strerror})")] * len(requests)
    *whole, _ = done.stdout.split(b"\n")
    results: list[bytes | RenderError] = [
        RenderError(reply["error"]) if "error" in reply else b64decode(reply["content"])
        for reply in map(json.loads, whole)
    ]
    if lost := len(requests) - len(results):
        results += [RenderError(_cause_of_death(done))] * lost
    return results


def _cause_of_death(done: subprocess.CompletedProcess[bytes]) -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if 0 <= limit < 2**37:
        return (
            "the renderer reserves up to 128 GB of address space, and `ulimit -v` allows "
            f"{limit / 2**30:.0f} GB here"
        )
    if done.returncode < 0:
        return f"the renderer was ended by a signal ({signal.strsignal(-done.returncode)})"
    last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"the renderer ended with status {done.returncode} ({last[:200]})"


def _replies(requests: list[dict[str, str]]) -> Iterator[dict[str, str]]:
    import vl_convert

    for request in requests:
        try:
            yield {"content": b64encode(_content(vl_convert, request)).decode()}
        except (ValueError, RuntimeError) as error:
            yield {"error": " ".join(str(error).split())[:200]}


def _content(vl_convert: Any, request: dict[str, str]) -> bytes:
    def svg(spec: str) -> str:
        return str(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))

    def embeds(character: str) -> bool:
        text = f'<text y="9" font-family="sans-serif">{escape(character)}</text>'
        try:
            vl_convert.svg_to_pdf(f'<svg xmlns="http://www.w3.org/2000/svg">{text}</svg>')
        except (ValueError, RuntimeError):
            return False
        return True

    if request["format"] == "js":
        return str(vl_convert.javascript_bundle()).encode()
    spec = request["spec"]
    if request["format"] == "svg":
        return svg(spec).encode()
    try:
        return bytes(vl_convert.svg_to_pdf(svg(spec)))
    except (ValueError, RuntimeError):
        # A font of coloured bitmaps, as for emoji, cannot go into a PDF.
        codes = {ord(c): f"[U+{ord(c):04X}]" for c in set(spec) if not (c.isascii() or embeds(c))}
        return bytes(vl_convert.svg_to_pdf(svg(spec.translate(codes))))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is expected, and leaves no file
    for reply in _replies(json.load(sys.stdin)):
        print(json.dumps(reply), flush=True)
