"""The one reader of images that users' records name."""

import base64
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shadows_core.errors import InputError
from shadows_core.locations import Location

if TYPE_CHECKING:
    from PIL.Image import Image

LARGEST_PIXELS = 50_000_000
# Pillow knows more, and hands some of them to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")


def image_path(value: Any, folder: Location) -> Location | None:
    """The file that a record's value names; None if it holds the image itself."""
    if isinstance(value, Mapping):
        value = None if value.get("bytes") else value.get("path")
    if not isinstance(value, str) or value.startswith("data:"):
        return None
    if "://" in value:
        raise InputError("its image is an address. Download it, and give its path.")
    name = value.strip().replace("\\", "/")
    return folder / name if isinstance(folder, Path) else (folder / name).seen()


def read_image(value: Any, folder: Location) -> "Image":
    """Upright and in RGB, from a path, a data URI, bytes, or an image of the `datasets` library.

    An `InputError` gives the cause and the remedy; the caller adds the record.
    """
    from PIL import Image, UnidentifiedImageError

    path = image_path(value, folder)
    name = f"its image {path}" if path else "its image"
    try:
        if isinstance(value, Image.Image):
            return _as_rgb(value)
        if path and not path.is_file():
            start = folder.absolute() if isinstance(folder, Path) else folder
            raise InputError(f"{name} does not exist. A relative path starts at {start}.")
        local = path if isinstance(path, Path) else None
        content = local or io.BytesIO(path.read_bytes() if path else _content(value))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(content, formats=_FORMATS)
        with image:
            if image.width * image.height > LARGEST_PIXELS:
                raise InputError(f"{name} has over {LARGEST_PIXELS:,} pixels. Scale it down.")
            return _as_rgb(image)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{name} cannot be read ({cause}). Save it as PNG or JPEG.") from None


def _content(value: Any) -> Any:
    value = value.get("bytes") if isinstance(value, Mapping) else value
    if isinstance(value, str):
        return base64.b64decode(value.partition(",")[2])
    return value


def _as_rgb(image: "Image") -> "Image":
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip it, and not scale it
        image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
    if image.has_transparency_data:  # on white, since black is what most drawings are made in
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
