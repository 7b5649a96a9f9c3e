"""A run's folder: who may write to it, what it records, and whether it is finished."""

import json
import platform
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.io.progress import say, warn
from data_tools.io.storage import (
    atomic_write,
    check_utf8,
    check_version,
    undefined_as_null,
    write_json,
)
from data_tools.io.text_files import read_json
from simnet.config.files import CONFIG_FILE, write_config
from simnet.config.settings import as_json, flag, settings_of
from simnet.hosts import is_first_process, wait_for_all
from simnet.runtime import Precision, say_devices, start
from simnet.saved.cards import write_card
from simnet.saved.models import read_model

RUN_VERSION = 2
RUN_FILE, STATE_FILE, METRICS_FILE = "run.json", "state.safetensors", "metrics.jsonl"
STEPS_FILE = "steps.jsonl"

_PACKAGES = ("simnet-captioning", "jax", "jaxlib", "flax", "optax", "numpy", "scikit-learn")
# These say where and how, not what. Whatever they change shows in the inputs' fingerprints.
_INCIDENTAL = frozenset(
    {"out", "preset", "config", "plugin", "json", "save_minutes", "tensorboard"}
    | {"coordinator", "processes", "process_id", "join_tasks"}
    | {"data", "images", "encoding", "image_column", "caption_column", "skip_damaged"}
    | {"features", "encoder_weights", "init", "word_vectors", "text"}
    | {"literal", "tokenizer_version"}
)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    writes: bool
    """Of a run's processes, only the first does."""

    @property
    def state_file(self) -> Path:
        return self.path / STATE_FILE

    def write_metrics(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if self.writes:
            with atomic_write(self.path / METRICS_FILE) as file:
                file.writelines(f"{json.dumps(undefined_as_null(row))}\n".encode() for row in rows)


def run_once(
    command: str,
    config: Any,
    inputs: Mapping[str, str | None],
    train: Callable[[RunFolder], Mapping[str, Any]],
) -> Any:
    """Claim `config.out`, and give the result of `train`, or the one recorded for this very run.

    `inputs` has the fingerprints of what the run is made from, by name.
    """
    path, writes = config.out, is_first_process()
    record: dict[str, Any] = {
        "format_version": RUN_VERSION,
        "command": command,
        "settings": _recorded(config),
        "inputs": dict(inputs),
        "versions": {"python": platform.python_version(), **_package_versions()},
        "result": None,
    }
    with _locked(path) if writes else nullcontext():
        if any(path.glob("*.safetensors")):
            earlier = read_run(path)
            _check_same(path, earlier, record, _recorded(type(config)()))
            record = earlier
        elif writes:  # a run that saved nothing leaves nothing to lose
            write_json(path / RUN_FILE, record)
        for partial in path.glob(".*.partial") if writes else ():
            partial.unlink()
        if record["result"] is not None:
            _check_model(path)
            say(f"{path} is finished already")
        else:
            if writes:
                write_config(path, command, settings_of(config))
            record["result"] = undefined_as_null(train(RunFolder(path, writes)))
            wait_for_all()  # no process may still be reading what is removed now
            if writes:
                write_card(path, record, _changed_recipe(config))
                write_json(path / RUN_FILE, record)
        if writes:
            (path / STATE_FILE).unlink(missing_ok=True)
    return record["result"]


def start_run(config: Any) -> Precision:
    """Before any long work: check that the run's paths can be recorded, and open the devices."""
    for value in settings_of(config).values():
        for path in value if isinstance(value, tuple) else [value]:
            if isinstance(path, Path):
                check_utf8(path)
    if config.training.tensorboard:
        import_extra("tensorboardX")
    precision = start(config.runtime)
    say_devices()
    return precision


def recorded_settings(folder: Path) -> dict[str, Any]:
    """Empty for a model that came without its run."""
    folder = folder.expanduser()
    return read_run(folder)["settings"] if (folder / RUN_FILE).exists() else {}


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.exists():
        raise InputError(f"{folder} holds weights, but no {RUN_FILE}. Choose another --out.")
    return read_run_file(path)


def read_steps(folder: Path) -> list[dict[str, Any]]:
    """The whole rows of steps.jsonl. A damaged curve is no reason to stop a run from resuming."""
    path, rows, lost = folder / STEPS_FILE, [], 0
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else ():
        with suppress(ValueError, KeyError, TypeError):
            if (row := json.loads(line))["step"] >= 0:
                rows.append(row)
                continue
        lost += bool(line.strip()) and line.endswith(b"\n")  # a kill can cut the last one short
    if lost:
        warn(f"{path} is damaged, so the curves leave out {lost:,} of its lines")
    return rows


def read_run_file(path: Path) -> dict[str, Any]:
    record = read_json(path)
    check_version(path, isinstance(record, dict) and record.get("format_version"), RUN_VERSION)
    kinds: dict[str, Any] = {
        "command": str,
        "settings": dict,
        "inputs": dict,
        "result": dict | None,
    }
    if not all(isinstance(record.get(key, ()), kind) for key, kind in kinds.items()):
        raise InputError(f"{path} is damaged. Restore it from a copy.")
    return record


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, even by `kill -9`."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder} is in use by another process. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"--out {folder} can't be used as a folder ({error.strerror}).") from error
    try:
        yield
    finally:
        lock.release()


def _check_model(folder: Path) -> None:
    try:
        read_model(folder)
    except InputError as error:
        raise InputError(f"{error} To train it anew, choose another --out.") from error


def _check_same(
    folder: Path, earlier: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any]
) -> None:
    if earlier["command"] != now["command"]:
        raise InputError(f"{folder} holds a run of {earlier['command']}. Choose another --out.")
    if found := differences(earlier, now, defaults):
        remedy = "Choose another --out."
        if now["command"] == "finetune":
            remedy += f" To train its model further, add --init {folder}."
            more = now["settings"]["epochs"] - earlier["settings"].get("epochs", 0)
            if len(found) == 1 and more > 0 and earlier["result"]:
                remedy = _how_to_add_epochs(folder, more)
        raise InputError("\n  ".join([f"{folder} holds another run. {remedy}", *found]))


def _how_to_add_epochs(folder: Path, more: int) -> str:
    recipe = ["--config", folder / CONFIG_FILE] * (folder / CONFIG_FILE).exists()
    flags = *recipe, "--init", folder, "--adapt", "--epochs", more, "--out", folder / "more"
    return (
        "Its learning rate has run its course, so more epochs are a new run from its model:\n"
        f"    simnet finetune {shlex.join(map(str, flags))}"
    )


def differences(
    earlier: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[str]:
    """A line for each setting and input in which two records differ."""
    settings = {**defaults, **earlier["settings"]}  # an older release knew fewer settings
    return [
        f"{flag(name)}: {_spelled(settings[name])} there, {_spelled(value)} now"
        for name, value in now["settings"].items()
        if name not in _INCIDENTAL and settings[name] != value
    ] + input_differences(earlier["inputs"], now["inputs"])


def input_differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"the {name}: fingerprint {earlier.get(name) or 'none'} there, {value or 'none'} now"
        for name, value in now.items()
        if earlier.get(name) != value
    ]


def recipe_of(config: Any) -> dict[str, Any]:
    """The settings that decide a run's result. None of them is a path."""
    return {name: value for name, value in _recorded(config).items() if name not in _INCIDENTAL}


def _changed_recipe(config: Any) -> dict[str, Any]:
    defaults = recipe_of(type(config)())
    return {name: value for name, value in recipe_of(config).items() if value != defaults[name]}


def _spelled(setting: object) -> object:
    return "not given" if setting is None else setting


def _recorded(config: Any) -> dict[str, Any]:
    return {name: as_json(value) for name, value in settings_of(config).items()}


def _package_versions() -> dict[str, str]:
    found = (each for name in _PACKAGES for each in metadata.distributions(name=name))
    return {each.name: each.version for each in found}
