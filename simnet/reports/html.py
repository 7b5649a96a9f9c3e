"""HTML that needs no other file. Its pictures are embedded, and its text is escaped."""

import base64
import io
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from data_tools.errors import InputError
from data_tools.io.images import load_thumbnail

_THUMBNAIL_SIZE = 192


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def thumbnail(path: Path | None) -> str | None:
    """None for a picture that is missing or damaged: its captions are still worth showing."""
    with suppress(InputError):
        return data_url(load_thumbnail(path, _THUMBNAIL_SIZE), "jpeg") if path else None
    return None


def data_url(picture: Image.Image, kind: str) -> str:
    picture.save(content := io.BytesIO(), kind, quality=70)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


@cache
def _templates() -> Environment:
    loader = PackageLoader("simnet.reports", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"breakable": _breakable, "thousands": "{:,}".format}
    return templates


def _breakable(name: str) -> Markup:
    """A path or a row's name, whose lines may break after a slash, and not inside a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[/_=+])", name))
