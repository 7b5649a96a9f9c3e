"""`simnet app`: a page on this computer, on which to drop photographs."""

import logging
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.identity import example_ids
from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.io.images import HIDDEN_STARTS, IMAGE_SUFFIXES
from data_tools.io.text_files import csv_line
from simnet.cli import parse, run_command, show
from simnet.config.commands import AppConfig
from simnet.config.settings import with_settings
from simnet.parts.confidence import Confidence
from simnet.parts.roles import Similarity
from simnet.saved.models import read_ensemble
from simnet.saved.recorded import recorded_data, recorded_weights

_HOST, _SIMILAR_IMAGES, _LARGEST_FILE = "127.0.0.1", 4, 100_000_000
_PICTURE = "application/octet-stream"  # a browser lets no other site's page send this type


def main(arguments: Sequence[str]) -> None:
    config = parse("app", AppConfig, arguments)
    import_extra("flask")
    from werkzeug.serving import make_server

    try:
        listener = socket.create_server((_HOST, config.port))
    except OSError as error:
        raise InputError(f"Port {config.port} can't be used. Choose another --port.") from error
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with listener:
        site = web_site(Viewer(config))
        server = make_server(_HOST, config.port, site, threaded=True, fd=listener.fileno())
        show(f"Open http://{_HOST}:{config.port} in a browser. Ctrl-C ends the app.")
        server.serve_forever()


def web_site(viewer: "Viewer") -> Any:
    """The page sends one photograph at a time, and keeps the captions. Nothing is kept here."""
    from flask import Flask, abort, request

    site, busy = Flask(__name__, static_folder=None), threading.Lock()
    site.config.update(MAX_CONTENT_LENGTH=_LARGEST_FILE, TRUSTED_HOSTS=[_HOST, "localhost"])
    site.get("/")(viewer.page)

    @site.post("/caption")
    def caption() -> dict[str, str]:
        if request.mimetype != _PICTURE:
            abort(415)
        with tempfile.NamedTemporaryFile() as file:
            shutil.copyfileobj(request.stream, file)
            file.flush()
            with busy:
                return viewer.describe(Path(file.name), request.args["name"])

    return site


class Viewer:
    """From a photograph to the part of the page that is about it."""

    def __init__(self, config: AppConfig) -> None:
        from simnet import runtime
        from simnet.captioner import Captioner  # JAX takes seconds, which --help must not

        (self._saved,) = members = read_ensemble([config.model])
        weights = config.encoder_weights or recorded_weights(self._saved.folder)
        self._captioner = Captioner(members, weights, runtime.start(config.runtime))
        self._captioner.load_encoders()  # so that a refusal comes before the page does
        self._name = str(config.model)

    def page(self) -> str:
        from simnet.reports.html import render

        settings = {
            "contentType": _PICTURE,
            "largestFile": _LARGEST_FILE,
            "suffixes": IMAGE_SUFFIXES,
            "hidden": HIDDEN_STARTS,
            "header": csv_line(("image", "caption", "confidence")),
        }
        is_calibrated = bool(self._saved.playing(Confidence))
        return render("app.html", model=self._name, is_calibrated=is_calibrated, settings=settings)

    def describe(self, path: Path, name: str) -> dict[str, str]:
        """Its `html` and its `line` of CSV, or an `error`."""
        from simnet.reports.attention import AttentionMaps
        from simnet.reports.html import render, thumbnail

        attends = self._saved.shows_attention
        (outcome,) = self._captioner.stream_with_features([path], attention=attends)
        if isinstance(outcome, InputError):
            return {"error": str(outcome).replace(str(path), name)}
        (best, *_), vector = outcome
        spec = self._captioner.attended_encoder() if attends else None
        similar = ((thumbnail(each.path), each.captions[0]) for each in self._similar(vector))
        html = render(
            "card.html",
            name=name,
            picture=thumbnail(path),
            caption=best,
            maps=spec and AttentionMaps.draw(path, spec, best.attention),
            similar=[(picture, text) for picture, text in similar if picture],
        )
        return {"html": html, "line": csv_line((name, best.sentence, round(best.confidence, 3)))}

    def _similar(self, vector: Any) -> Iterator[Example]:
        """The nearest training images, if the model knows them and its data is still there."""
        vector = self._saved.see(vector[None]).vectors[0]
        for part in self._saved.playing(Similarity).values():
            nearest = part.nearest_images(vector, _SIMILAR_IMAGES)
            yield from (self._training[each] for each in nearest if each in self._training)

    @cached_property
    def _training(self) -> dict[int, Example]:
        with suppress(InputError):
            if settings := recorded_data(self._saved.folder, {}):
                examples = load_dataset(with_settings(DataSource(), settings)).split("train")
                return dict(zip(example_ids(examples).tolist(), examples, strict=True))
        return {}


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
