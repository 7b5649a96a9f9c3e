"""A run's curves as it goes: steps.jsonl, and events for TensorBoard."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.io.storage import atomic_write, undefined_as_null
from simnet.saved.runs import STEPS_FILE, RunFolder, read_steps
from simnet.training.trainer import Metrics

EVENTS_FOLDER = "tensorboard"

_OWN_SUFFIX = ".simnet"  # of event files that SimNet wrote, and may remove
_FLUSH_SECONDS = 5
_NO_SCORES = ("epoch", "step", "loss", "learning_rate", "val_error")


class EventFile:
    """It writes in the caller's thread. SummaryWriter's own dies on an error, and then it hangs."""

    def __init__(self, folder: Path) -> None:
        self._library, self._folder, self._flushed_at = import_extra("tensorboardX"), folder, 0.0
        with self._naming_failures():
            folder.mkdir(exist_ok=True)
            for earlier in folder.glob(f"events.out.tfevents.*{_OWN_SUFFIX}"):
                earlier.unlink()
            prefix = str(folder.absolute() / "events")
            self._writer = self._library.event_file_writer.EventsWriter(prefix, _OWN_SUFFIX)
        # It makes a TensorBoard that is already open forget the earlier points.
        self._write(step=0, session_log={"status": "START"})

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._write(step=step, summary=self._library.summary.scalar(tag, value))

    def add_text(self, tag: str, text: str, step: int) -> None:
        self._write(step=step, summary=self._library.summary.text(tag, text))

    def flush(self) -> None:
        with self._naming_failures():
            self._writer.flush()
        self._flushed_at = time.monotonic()

    def close(self) -> None:
        with suppress(OSError):  # every epoch was flushed, so don't hide the error that led here
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        event = self._library.proto.event_pb2.Event(wall_time=time.time(), **fields)
        with self._naming_failures():
            self._writer.write_event(event)
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self._folder}: can't be written ({error.strerror}). Mend that, or leave "
                "--tensorboard out. The run then goes on from its last save."
            ) from error


class Curves:
    """It records nothing without a `path`."""

    def __init__(self, path: Path | None, events: EventFile | None) -> None:
        self._path, self._events = path, events

    def add_steps(self, row: Metrics) -> None:
        """The mean loss of the steps since the last row."""
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps(undefined_as_null(row)), file=file)
        self.draw_steps(row)

    def draw_steps(self, row: Metrics) -> None:
        for name in ("loss", "learning_rate"):
            if self._events and row.get(name) is not None:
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
    """Rewrite the curves up to the saved `step`, so that a resumed run has each point once."""
    if not folder.writes:
        yield Curves(None, None)
        return
    path, events = folder.path / STEPS_FILE, None
    kept = [row for row in read_steps(folder.path) if row["step"] <= step]
    with atomic_write(path) as file:
        file.writelines(f"{json.dumps(row)}\n".encode() for row in kept)
    if tensorboard:
        events = EventFile(folder.path / EVENTS_FOLDER)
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
