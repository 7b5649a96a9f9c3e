"""A run's curves as it goes: steps.jsonl, and events for TensorBoard."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_tools.extras import import_extra
from data_tools.io.storage import atomic_write, undefined_as_null
from simnet.saved.runs import STEPS_FILE, RunFolder, read_steps
from simnet.training.trainer import Metrics

EVENTS_FOLDER = "tensorboard"

_FLUSH_SECONDS = 5
_NO_SCORES = ("epoch", "step", "loss", "learning_rate", "val_error")


class Curves:
    """It records nothing without a `path`."""

    def __init__(self, path: Path | None, events: Any) -> None:
        self._path, self._events = path, events

    def add_steps(self, row: Metrics) -> None:
        """The mean loss of the steps since the last row."""
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps(undefined_as_null(row)), file=file)
        self.draw_steps(row)

    def draw_steps(self, row: Metrics) -> None:
        for name in ("loss", "learning_rate") if self._events else ():
            self._events.add_scalar(f"train/{name}", row[name], row["step"])

    def draw_epoch(self, row: Metrics) -> None:
        if not self._events or "step" not in row:  # an older release recorded none
            return
        for name, value in row.items():
            if name == "val_loss":
                self._events.add_scalar("val/loss", value, row["step"])
            elif name not in _NO_SCORES and isinstance(value, float):
                self._events.add_scalar(f"val/{name}", 100 * value, row["step"])
        if samples := row.get("samples"):
            # Indented, since TensorBoard would read it as Markdown.
            lines = (" ".join(f"{each['image']}: {each['caption']}".split()) for each in samples)
            text = "".join(f"    {line}\n" for line in lines).encode(errors="replace").decode()
            self._events.add_text("val/captions", text, row["step"])
        self._events.flush()


@contextmanager
def open_curves(
    folder: RunFolder, tensorboard: bool, step: int, epochs: Sequence[Metrics]
) -> Iterator[Curves]:
    """Both start anew from what was saved by `step`, so a resumed run has each point once."""
    if not folder.writes:
        yield Curves(None, None)
        return
    path, events = folder.path / STEPS_FILE, None
    kept = [row for row in read_steps(folder.path) if row["step"] <= step]
    with atomic_write(path) as file:
        file.writelines(f"{json.dumps(row)}\n".encode() for row in kept)
    if tensorboard:
        for earlier in (place := folder.path / EVENTS_FOLDER).glob("events.out.tfevents.*"):
            earlier.unlink()
        writer = import_extra("tensorboardX").SummaryWriter
        # The purge makes a TensorBoard that is already open forget the old file.
        events = writer(str(place.absolute()), purge_step=0, flush_secs=_FLUSH_SECONDS)
    try:
        curves = Curves(path, events)
        for row in kept:
            curves.draw_steps(row)
        for row in epochs:
            curves.draw_epoch(row)
        yield curves
    finally:
        if events:
            events.close()
