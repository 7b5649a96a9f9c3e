"""`simnet app`: a page on this computer, on which to drop photographs."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.errors import InputError
from data_tools.extras import import_extra
from simnet.cli import parse, run_command, show
from simnet.config.commands import AppConfig
from simnet.config.settings import with_settings
from simnet.parts.roles import Similarity
from simnet.saved.models import read_ensemble
from simnet.saved.recorded import recorded_data, recorded_weights

_SIMILAR_IMAGES, _MOST_PHOTOGRAPHS, _LARGEST_FILE = 4, 100, "100mb"


def main(arguments: Sequence[str]) -> None:
    config = parse("app", AppConfig, arguments)
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    gradio, viewer = import_extra("gradio"), Viewer(config)
    with gradio.Blocks(title="SimNet", analytics_enabled=False, delete_cache=(600, 600)) as page:
        files = gradio.File(label="Drop photographs here", file_count="multiple")
        files.change(viewer.describe, files, gradio.HTML(js_on_load=None))
    try:
        _, address, _ = page.launch(
            server_name="127.0.0.1",
            server_port=config.port,
            share=False,
            ssr_mode=False,
            max_file_size=_LARGEST_FILE,
            theme=gradio.themes.Base(font=["system-ui"], font_mono=["monospace"]),
            footer_links=[],
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise InputError(f"Port {config.port} can't be used. Choose another --port.") from error
    show(f"Open {address} in a browser. Ctrl-C ends the app.")
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    page.close(verbose=False)


class Viewer:
    """From photographs to the part of the page that is about them."""

    def __init__(self, config: AppConfig) -> None:
        from simnet import runtime
        from simnet.captioner import Captioner  # JAX takes seconds, which --help must not

        (self._saved,) = members = read_ensemble([config.model])
        weights = config.encoder_weights or recorded_weights(self._saved.folder)
        self._captioner = Captioner(members, weights, runtime.start(config.runtime))
        self._captioner.load_encoders()  # so that a refusal comes before the page does

    def describe(self, files: Sequence[str] | None) -> Iterator[str]:
        """Yield the HTML anew after each photograph."""
        from simnet.reports.html import render

        paths, cards = [Path(file) for file in files or ()], []
        if len(paths) > _MOST_PHOTOGRAPHS:
            error = f"Drop at most {_MOST_PHOTOGRAPHS}, or use `simnet caption` on their folder."
            paths, cards = [], [{"name": f"{len(paths):,} photographs", "error": error}]
        yield render("app.html", cards=cards)
        for card in self._cards(paths):
            cards.append(card)
            yield render("app.html", cards=cards)

    def _cards(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        from simnet.reports.attention import AttentionMaps
        from simnet.reports.html import thumbnail

        attends = self._saved.shows_attention
        outcomes = self._captioner.stream_with_features(paths, attention=attends)
        for path, outcome in zip(paths, outcomes, strict=True):
            if isinstance(outcome, InputError):
                yield {"name": path.name, "error": str(outcome).replace(str(path), path.name)}
                continue
            (best, *_), vector = outcome
            spec = self._captioner.attended_encoder() if attends else None
            yield {
                "name": path.name,
                "error": None,
                "picture": thumbnail(path),
                "caption": best,
                "maps": spec and AttentionMaps.draw(path, spec, best.attention),
                "similar": [(thumbnail(file), text) for file, text in self._similar(vector)],
            }

    def _similar(self, vector: Any) -> Iterator[tuple[Path | None, str]]:
        """The nearest training images, each with its file if that is still there, and a caption."""
        vector = self._saved.see(vector[None]).vectors[0]
        for part in self._saved.playing(Similarity).values():
            for captions in part.nearest_captions(vector, _SIMILAR_IMAGES):
                if example := self._training.get(tuple(captions)):
                    yield example.path, example.captions[0]
                else:
                    yield None, captions[0]

    @cached_property
    def _training(self) -> dict[object, Example]:
        """A model keeps no names, so its training images are found by their captions."""
        tokenizer, found = self._saved.tokenizer, dict[object, list[Example]]()
        with suppress(InputError):
            if settings := recorded_data(self._saved.folder, {}):
                for example in load_dataset(with_settings(DataSource(), settings)).split("train"):
                    known = (tokenizer.decode(tokenizer.encode_known(c)) for c in example.captions)
                    found.setdefault(tuple(known), []).append(example)
        return {key: alike[0] for key, alike in found.items() if len(alike) == 1}


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
