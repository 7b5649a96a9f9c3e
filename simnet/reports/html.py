"""HTML that needs no other file. Its pictures are embedded, and its text is escaped."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from data_tools.errors import InputError
from data_tools.io.images import load_thumbnail
from data_tools.io.storage import atomic_write

_THUMBNAIL_SIZE = 192
_TEMPLATES = Environment(
    loader=PackageLoader("simnet.reports", "."), autoescape=True, undefined=StrictUndefined
)


def write_html(path: Path, template: str, **values: Any) -> None:
    page = render(template, **values)
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def thumbnail(path: Path | None) -> str | None:
    """None for a picture that is missing or damaged: its captions are still worth showing."""
    with suppress(InputError):
        return data_url(load_thumbnail(path, _THUMBNAIL_SIZE), "jpeg") if path else None
    return None


def data_url(picture: Image.Image, kind: str) -> str:
    picture.save(content := io.BytesIO(), kind, quality=70)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
