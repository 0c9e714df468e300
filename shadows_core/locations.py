"""Where users' data lies: a `Path`, or a `Url` that fsspec reads and that behaves as one.

A `Url` carries the size and the ETag that its listing gave. So a fingerprint costs no request, and
a read gives exactly that version of the object or fails.
"""

import glob
import hashlib
import io
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple

from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError, nearest, note
from shadows_core.inputs import changed_meanwhile, require_version

_SCHEME = re.compile(r"(?i)(?:[a-z]\w+::)*([a-z][a-z0-9+.-]+)://")
_SECRET = re.compile(
    r"(?i)\w://[^/@\s[]*:(?!\d*/)[^@\s]*@"  # user:password@, but no host:port/
    r"|(?:s3a?|gs|gcs)://[^/\s]*:\S*@|https?://[^/@\s]+@"
    r"|\w://\S*[?&;](?:[\w.-]*(?:signature|token|credential|secret|password|keyid)|sig"
    r"|(?:api|access)?[-_]?key)=[^\s&]"
)
_QUERY = re.compile(r"\?[\w.-]+=")
_WILDCARD = re.compile(r"[*?[]")
_EXTRAS = {
    **{"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"},
    **{"az": "azure", "abfs": "azure", "abfss": "azure"},
}
_WEB = ("http", "https")
#: What stores call an object's version. Those that tell of its content come first.
_VERSIONS = ("md5Hash", "crc32c", "ETag", "etag", "blob_id", "Last-Modified", "mtime", "modify")
#: A read asks for the least at first, and then for half of what it has read in a row.
_FIRST_BYTES, _MOST_BYTES = 2**16, 2**24
_ATTEMPTS, _FEW = 3, 8


class Status(NamedTuple):
    st_size: int


@dataclass(frozen=True, order=True)
class Url:
    """An object or a folder in a store, with those of `Path`'s methods that reading needs."""

    text: str
    #: None until it has been listed or looked up.
    kind: Literal["file", "folder", "missing"] | None = field(default=None, compare=False)
    size: int = field(default=0, compare=False)
    version: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        url = self
        for part in name.split("/"):
            if part == "..":
                url = url.parent
            elif part not in ("", "."):
                url = Url(f"{url.text}{'' if url.text.endswith('/') else '/'}{part}")
        return url

    @property
    def protocol(self) -> str:
        return self.text.partition("://")[0]

    @cached_property
    def _path(self) -> PurePosixPath:
        return PurePosixPath(self.text.partition("://")[2])

    @property
    def parts(self) -> tuple[str, ...]:
        return self._path.parts

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    @property
    def suffixes(self) -> list[str]:
        return self._path.suffixes

    @property
    def parent(self) -> "Url":
        return Url(f"{self.protocol}://{self.text.partition('://')[2].rpartition('/')[0]}")

    def with_suffix(self, suffix: str) -> "Url":
        return self.parent / self._path.with_suffix(suffix).name

    def resolve(self) -> "Url":
        return self

    def exists(self) -> bool:
        return self.seen().kind != "missing"

    def is_file(self) -> bool:
        return self.seen().kind == "file"

    def is_dir(self) -> bool:
        return self.seen().kind == "folder"

    def stat(self) -> Status:
        return Status(self.seen().size)

    def seen(self) -> "Url":
        """With its kind, size and version, which take a request unless it came from a listing."""
        if self.kind:
            return self
        with reaching(self):
            fs, path = filesystem(self)
            try:
                return self._described(fs.info(path))
            except FileNotFoundError as error:
                # For HTTP, fsspec reports any failure as this.
                if self.protocol in _WEB and getattr(error.__cause__, "status", 0) != 404:
                    raise error.__cause__ or error from None
                return Url(self.text, "missing")

    def _described(self, info: Mapping[str, Any]) -> "Url":
        if info["type"] == "directory":
            return Url(self.text, "folder")
        if not (version := _version(info)) or info["size"] is None:
            fs, path = filesystem(self)
            with fs.open(path, "rb") as file:  # a store that does not tell has to be read
                digest, size = hashlib.sha256(), 0
                while block := file.read(_MOST_BYTES):
                    digest.update(block)
                    size += len(block)
            info, version = {"size": size}, digest.hexdigest()
        require_version(self.text, f"{info['size']} {version}")
        return Url(self.text, "file", info["size"], version)

    def iterdir(self) -> list["Url"]:
        """Sorted, from one listing. Not fsspec's `glob` or `walk`, which pass over errors."""
        if self.protocol in _WEB:
            raise InputError(f"{self} cannot be listed over HTTP. Give the URL of each file.")
        with reaching(self):
            fs, path = filesystem(self)
            try:
                infos = fs.ls(path, detail=True)
            except FileNotFoundError as error:
                if "bucket does not exist" in str(error):
                    raise
                return []
            # A console that makes a folder leaves an empty object of the folder's own name.
            names = {info["name"].rstrip("/"): info for info in infos}
            own = names.pop(path.rstrip("/"), {})
            if own.get("type") == "directory" and _EXTRAS.get(self.protocol) == "s3":
                note(
                    f"Objects under {self}// are not read. Copy them to names with single slashes."
                )
            return sorted((self / n.rpartition("/")[2])._described(i) for n, i in names.items())

    def open(self, mode: Literal["rb"] = "rb") -> IO[bytes]:
        """A file that can seek, and downloads only what is read."""
        if (url := self.seen()).kind != "file":
            raise InputError(f"{self} is no file that exists. Check the URL.")
        return io.BufferedReader(_Ranges(url), _FIRST_BYTES)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()


Location = Path | Url


def refuse_secrets(value: object) -> None:
    """Call this on what the user typed, at any depth, before it is stored or shown."""
    if isinstance(value, Mapping | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, Mapping) else value:
            refuse_secrets(item)
    elif isinstance(value, str) and "://" in value and _SECRET.search(value):
        raise InputError(
            "A URL holds a password, a key or a signature, which would be stored with the results. "
            "Give the plain URL, such as s3://bucket/web, and put credentials in the environment, "
            "as in AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def locate(given: str | os.PathLike[str] | Url, root: Path = Path()) -> Location:
    """What the user means by a path or URL. Relative paths start at `root`."""
    if isinstance(given, Url):
        return given
    if not isinstance(given, str) or not (scheme := _SCHEME.match(given)):
        return root / Path(given).expanduser()
    refuse_secrets(given)
    protocol, path = scheme[1].lower(), given[scheme.end() :]
    if _QUERY.search(path):
        raise InputError(f"{given.partition('?')[0]} has a query. Remove all from the ? on.")
    if "::" in scheme[0] or re.search(r"::\w+://", path):
        raise InputError(f"{given} is a chain of URLs. Give the URL of the files themselves.")
    if protocol in ("file", "local"):
        return root / Path(re.sub("^localhost(?=/)", "", path)).expanduser()
    return Url(f"{protocol}://{re.sub('//+', '/', path).rstrip('/')}")


def objects_at(text: str) -> list[Url]:
    """Those in an object store that a text names, if it does. It may be any text, or a web page."""
    with suppress(InputError):
        if (scheme := _SCHEME.match(text)) and scheme[1].lower() in _EXTRAS:
            found = (p for one in matches(text) for p in (contents(one) if one.is_dir() else [one]))
            return [url for url in found if isinstance(url, Url) and url.is_file()]
    return []


def local_path(given: str | Path, key: str) -> Path:
    """For what cannot be a URL. `Path` leaves one with a single slash, and would make a folder."""
    if scheme := re.match(r"(?i)([a-z][a-z0-9]+):/", str(given)):
        raise InputError(f"{key} takes no {scheme[1]}:// URL. Give a path on this machine.")
    return Path(given).expanduser()


def matches(pattern: str, root: Path = Path()) -> list[Location]:
    """The file or folder of this name, or else all that match it as a glob, sorted."""
    literal = locate(pattern, root)
    if isinstance(literal, Path):
        if literal.exists():
            return [literal]
        names = glob.glob(str(locate(pattern)), root_dir=root, recursive=True)  # noqa: PTH207
        return [root / name for name in sorted(names)]
    if "*" not in literal.text and (literal := literal.seen()).exists():
        return [literal]
    top, parts = literal, list[str]()
    while _WILDCARD.search(top.text.partition("://")[2]):
        top, parts = top.parent, [top.name, *parts]
    if not top.parts and top.protocol in _EXTRAS:
        raise InputError(f"{literal} names no one bucket. Give the bucket's full name.")
    return [*sorted(set(_glob(top, parts)))] if parts else []


def no_match(pattern: str, root: Path, key: str) -> InputError:
    """The error for a pattern that matches nothing. A missing bucket raises its own."""
    literal = locate(pattern, root)
    hint = nearest(literal.name, names_beside(literal))
    place = "URL" if isinstance(literal, Url) else f"path; a relative one starts at {root}"
    return InputError(f"{key}: no file matches {pattern}.{hint} Check the {place}.")


def names_beside(missing: Location) -> list[str]:
    if isinstance(missing, Path):
        return [path.name for path in missing.parent.glob("*")]
    folder = missing.parent if len(missing.parts) > 1 else missing
    return [] if missing.protocol in _WEB else [url.name for url in folder.iterdir()]


def _glob(folder: Url, parts: Sequence[str], inside: list[Url] | None = None) -> Iterator[Url]:
    """As for local files: `**` is any depth, and no wildcard matches a hidden name."""
    part, *rest = parts
    inside = folder.iterdir() if inside is None else inside
    if part == "**" and rest:
        yield from _glob(folder, rest, inside)
    for url in inside:
        if url.name.startswith(".") and not part.startswith("."):
            continue
        if url.name == part or fnmatchcase(url.name, part):
            if not rest:
                yield url
            if url.is_dir() and (deeper := parts if part == "**" else rest):
                yield from _glob(url, deeper)


def contents(folder: Location) -> list[Location]:
    """The files and folders in a folder, at any depth and sorted, but for hidden ones."""
    if isinstance(folder, Url):
        return [*sorted(_glob(folder, ["**"]))]
    names = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    return [folder / name for name in sorted(names)]


def seen_together(paths: Sequence[Location]) -> list[Location]:
    """Each URL as `seen` gives it, from one listing where its folder has many of them."""
    unseen = [p for p in paths if isinstance(p, Url) and not p.kind and p.protocol not in _WEB]
    folders = {f for f, count in Counter(url.parent for url in unseen).items() if count > _FEW}
    known = {url: Url(url.text, "missing") for url in unseen if url.parent in folders}
    known |= {url: url for folder in folders for url in folder.iterdir()}
    return [known.get(path, path).seen() if isinstance(path, Url) else path for path in paths]


def download(url: Url, path: Path) -> Path:
    """Copy an object to `path`, whole or not at all."""
    with atomic_file(path) as scratch, url.open() as origin, scratch.open("wb") as copy:
        shutil.copyfileobj(origin, copy, _MOST_BYTES)
    return path


def filesystem(url: Url) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path in it. Use both within `reaching`."""
    import fsspec

    if url.protocol not in fsspec.available_protocols() and url.protocol not in fsspec.registry:
        raise InputError(f"{url}: {url.protocol}:// is no kind of URL that fsspec knows. Check it.")
    options: dict[str, Any] = {}
    if _EXTRAS.get(url.protocol) == "s3":
        # botocore's default takes half a minute to give up on an endpoint.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"mode": "standard"}} | own
        options["use_listings_cache"] = False
    elif url.protocol in _WEB:
        options["headers"] = {"Accept-Encoding": "identity"}
    try:
        fs, path = fsspec.core.url_to_fs(url.text, **options)
    except ImportError as error:
        extra = _EXTRAS.get(url.protocol)
        remedy = f"Run `pip install 'benchmark-shadows[{extra}]'`" if extra else str(error)
        raise InputError(f"{url}: the back end for it is not installed. {remedy}.") from None
    fs.invalidate_cache()
    return fs, path


@contextmanager
def reaching(url: Url) -> Iterator[None]:
    """Turn whatever a store's client raises into an `InputError` that holds no secret."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each client has errors of its own
        from fsspec import get_filesystem_class

        # It keeps the credentials and the endpoint, which the user may now mend.
        get_filesystem_class(url.protocol).clear_instance_cache()
        kind, status = type(error).__name__, getattr(error, "status", None)
        if kind == "FileExpired":
            raise changed_meanwhile([url.text]) from None
        cause = re.sub(r"(?<=://)\S*@|(?<=\S)\?[^\s'\"]*", "", str(error)).rstrip(".") or kind
        is_s3 = _EXTRAS.get(url.protocol) == "s3"
        if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in kind:
            remedy = "Put credentials that may read it in the environment" + is_s3 * (
                ": AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a public "
                "bucket, set FSSPEC_S3_ANON=true"
            )
            raise InputError(f"{url}: access is denied ({cause}). {remedy}.") from None
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{url} is not there ({cause}). Check the URL.") from None
        remedy = "Check the network" + is_s3 * " and AWS_ENDPOINT_URL"
        raise InputError(f"{url} cannot be read ({cause}). {remedy}, and run again.") from None


def _version(info: Mapping[str, Any]) -> str:
    return next((str(info[name]).strip('"') for name in _VERSIONS if info.get(name)), "")


class _Ranges(io.RawIOBase):
    """Reads the listed version of an object. Closing it checks that the object is still that."""

    def __init__(self, url: Url, first: bytes | None = None) -> None:
        self._url, self._at = url, 0
        self._file: Any = None
        #: Where the block starts, and where reading last jumped to.
        self._start = self._jump = 0
        self._block = _beginning(url, url.size, url.version) if first is None else first

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max((0, self._at, self._url.size)[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        if not (wanted := max(min(len(buffer), self._url.size - self._at), 0)):
            return 0
        if not 0 <= self._at - self._start < len(self._block):
            self._jump = self._jump if self._at == self._start + len(self._block) else self._at
            ahead = min((self._at - self._jump) // 2, _MOST_BYTES)
            size = min(max(wanted, ahead), self._url.size - self._at)
            self._start, self._block = self._at, self._fetch(self._at, size)
        data = memoryview(self._block)[self._at - self._start :][:wanted]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _fetch(self, start: int, size: int, attempt: int = 1) -> bytes:
        with reaching(self._url):
            fs, path = filesystem(self._url)
            try:
                if self._file is None:
                    # S3's file asks for each range on condition that the ETag is the first one.
                    self._file = fs.open(path, "rb", cache_type="none")
                    if self._url.protocol in _EXTRAS:
                        self._require(Url(self._url.text)._described(self._file.details))
                try:
                    self._file.seek(start)
                    data: bytes = self._file.read(size)
                except ValueError:
                    if self._url.protocol not in _WEB:
                        raise
                    self._file = _spooled(fs, path)  # this server sends only whole files
                    self._file.seek(start)
                    data = self._file.read(size)
                if len(data) != size:
                    raise OSError(f"{len(data):,} of {size:,} bytes arrived")
                return data
            except InputError:
                raise
            except Exception as error:
                self._file = None
                if attempt == _ATTEMPTS or isinstance(error, PermissionError):
                    raise
        self._require(Url(self._url.text).seen())
        time.sleep(0.2 * attempt)
        return self._fetch(start, size, attempt + 1)

    def _require(self, now: Url) -> None:
        if (now.size, now.version) != (self._url.size, self._url.version):
            raise changed_meanwhile([now.text])

    def close(self) -> None:
        file, self._file = getattr(self, "_file", None), None
        super().close()
        if file is not None:
            file.close()
            self._require(Url(self._url.text).seen())


def _spooled(fs: Any, path: str) -> IO[bytes]:
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    with fs.open(path, "rb", block_size=0) as stream:
        shutil.copyfileobj(stream, spool)
    return spool


@lru_cache(maxsize=8)
def _beginning(url: Url, *_version: object) -> bytes:
    """Readers open a file several times, to tell its format and its encoding."""
    with _Ranges(url, b"") as file:
        return file.read(2 * _FIRST_BYTES) or b""
