"""A run's folder: who may write to it, what it records, and whether it is finished."""

import json
import os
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
    remove_partials,
    undefined_as_null,
    write_json,
)
from data_tools.io.text_files import read_json
from data_tools.quadruples.files import Quadruples, write_quadruples
from simnet.config.commands import RunConfig
from simnet.config.files import CONFIG_FILE, CONFIG_HEADING, write_config
from simnet.config.layering import preset_of
from simnet.config.settings import as_json, flag, settings_of, with_settings
from simnet.hosts import is_first_process, wait_for_all
from simnet.parts.model import Model
from simnet.runtime import Precision, say_devices, start
from simnet.saved import upgrade
from simnet.saved.cards import CARD_FILE, write_card
from simnet.saved.model_files import (
    DESCRIPTION_FILE,
    WEIGHTS_FILE,
    read_model_files,
    remove_model_files,
)
from simnet.saved.models import write_model

RUN_VERSION = 3
RUN_FILE, STATE_FILE, METRICS_FILE = "run.json", "state.safetensors", "metrics.jsonl"
STEPS_FILE, QUADRUPLES_FILE, _LOCK_FILE = "steps.jsonl", "quadruples.npz", ".lock"
START_FOLDER = "start"
"""It holds a copy of the starting model until the run has finished."""
ADAPTED_FOLDER = "adapted"
"""It holds the best epoch until that is known to beat the starting model."""

_MODEL_FILES = DESCRIPTION_FILE, WEIGHTS_FILE
_OWN_FILES = RUN_FILE, CONFIG_FILE, STATE_FILE, METRICS_FILE, STEPS_FILE, QUADRUPLES_FILE
_PACKAGES = ("simnet-captioning", "jax", "jaxlib", "flax", "optax", "numpy", "scikit-learn")
OF_THE_PROCESS = frozenset(
    {"out", "config", "plugin", "json", "save_minutes", "tensorboard"}
    | {"coordinator", "processes", "process_id", "join_tasks"}
)
"""These settings belong to one start of a command, and not to its run."""
# These say where the inputs are, and how to read them. What they change shows in the fingerprints.
_OF_THE_INPUTS = frozenset(
    {"data", "images", "encoding", "image_column", "caption_column", "where", "skip_damaged"}
    | {"features", "encoder_weights", "init", "word_vectors", "text"}
    | {"literal", "tokenizer_version", "keep_copies"}
)
_INCIDENTAL = OF_THE_PROCESS | _OF_THE_INPUTS | {"preset", "left_open"}
# Left out, these follow from the data or the start.
_AUTOMATIC = frozenset({"encoder", "index", "batch_size", "selection_metric", "grid"})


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

    def write_quadruples(self, quadruples: Quadruples) -> None:
        if self.writes:
            write_quadruples(self.path / QUADRUPLES_FILE, quadruples)

    def write_model(self, model: Model, subfolder: str = ".") -> None:
        if self.writes:
            write_model(model, self.path / subfolder)


def start_run(config: Any) -> Precision:
    """Before any long work: check the run's folder and paths, and open the devices."""
    for value in settings_of(config).values():
        for path in value if isinstance(value, tuple) else [value]:
            if isinstance(path, Path):
                check_utf8(path)
    _check_is_ours(config)
    if config.training.tensorboard:
        import_extra("tensorboardX")
    precision = start(config.runtime)
    say_devices()
    return precision


def run_once(
    command: str,
    config: Any,
    inputs: Mapping[str, str | None],
    train: Callable[[RunFolder], Mapping[str, Any]],
    starting_model: Model | None = None,
) -> Any:
    """Claim `config.out`, and give the result of `train`, or the one recorded for this very run.

    `inputs` has the fingerprints of what the run is made from, by name.
    """
    folder = RunFolder(path := config.out, is_first_process())
    record: dict[str, Any] = {
        "format_version": RUN_VERSION,
        "command": command,
        "settings": _recorded(config),
        "given": sorted(config.given.keys() - OF_THE_PROCESS),
        "recipe": _changed_recipe(config),
        "subfolders": _subfolders(config),
        "inputs": dict(inputs),
        "versions": {"python": platform.python_version(), **_package_versions()},
        "result": None,
    }
    with _locked(path) if folder.writes else nullcontext():
        _check_is_ours(config)
        if has_begun(path):
            earlier = read_run(path)
            _check_same(path, earlier, record, _recorded(type(config)()))
            if earlier["result"] is not None:
                return _finished_result(folder, earlier)
            record |= {key: earlier[key] for key in ("given", "subfolders", "inputs")}
        elif folder.writes:  # a run that saved nothing leaves nothing to lose
            _begin(folder, record, config, starting_model)
        if folder.writes:
            remove_partials(path / name for name in (*_OWN_FILES, *_MODEL_FILES, CARD_FILE))
            write_json(path / RUN_FILE, record)
            if not (path / CONFIG_FILE).exists():
                _write_config(command, config)
        record["result"] = undefined_as_null(train(folder))
        wait_for_all()  # no process may still be reading what is removed now
        if folder.writes:
            _finish(path, record)
    return record["result"]


def has_begun(folder: Path) -> bool:
    """Whether a run there has saved any work."""
    return any(os.path.lexists(folder / name) for name in (STATE_FILE, WEIGHTS_FILE))


def recorded_settings(folder: Path) -> dict[str, Any]:
    """Empty for a model that came without its run."""
    folder = folder.expanduser()
    return read_run(folder)["settings"] if (folder / RUN_FILE).exists() else {}


def read_run(folder: Path) -> dict[str, Any]:
    return read_run_file(folder / RUN_FILE)


def read_run_file(path: Path) -> dict[str, Any]:
    record = read_json(path)
    check_version(path, isinstance(record, dict) and record.get("format_version"), RUN_VERSION)
    kinds: dict[str, Any] = {
        "command": str,
        "settings": dict,
        "inputs": dict,
        "result": dict | None,
    }
    if all(isinstance(record.get(key, ()), kind) for key, kind in kinds.items()):
        record = upgrade.run(record)
        if isinstance(record.get("given", ()), list | None) and isinstance(
            record.get("subfolders", []), list
        ):
            return record
    raise InputError(f"{path} is damaged. Restore it from a copy.")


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


def unfinished_run(folder: Path, is_finished: bool = True) -> dict[str, int | None] | None:
    """How far a stopped run came, or None. `is_finished` is what its model says of itself."""
    if not (folder / RUN_FILE).exists():
        return None if is_finished else {"epochs_done": None, "epochs": None}
    if (record := read_run(folder))["result"] is not None:
        return None
    rows = folder / METRICS_FILE
    done = len(rows.read_bytes().splitlines()) if rows.exists() else 0
    planned = sum(record["settings"].get(name, 0) for name in ("epochs", "self_critical_epochs"))
    return {"epochs_done": done, "epochs": planned}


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


def check_free(folder: Path, names: Sequence[str | Path]) -> None:
    """Refuse a folder in which SimNet would replace a file that it can't show that it wrote."""
    taken = [str(name) for name in names if os.path.lexists(folder / name)]
    with suppress(OSError):
        taken += [_LOCK_FILE] if (folder / _LOCK_FILE).stat().st_size else []
    if taken:
        raise InputError(
            f"{folder} holds {', '.join(taken)}, but no {RUN_FILE} of SimNet's to show that it "
            "may be replaced. Choose another --out."
        )


def _check_is_ours(config: Any) -> None:
    """An earlier run in the folder shows which of its files SimNet wrote."""
    folder, record = config.out, None
    with suppress(InputError):
        record = read_json(folder / RUN_FILE)
    names, subfolders = [*_OWN_FILES, *_MODEL_FILES], set(_subfolders(config))
    if isinstance(record, dict) and {"format_version", "command", "inputs"} <= record.keys():
        if has_begun(folder):
            return
        names, subfolders = [], subfolders.difference(read_run(folder).get("subfolders", ()))
    check_free(folder, names + [f"{each}/{name}" for each in subfolders for name in _MODEL_FILES])


def _subfolders(config: Any) -> list[str]:
    needs = {START_FOLDER: "init", ADAPTED_FOLDER: "adapt"}
    return [folder for folder, setting in needs.items() if getattr(config, setting, None)]


def _begin(folder: RunFolder, record: Any, config: Any, starting_model: Model | None) -> None:
    config_file = folder.path / CONFIG_FILE
    if config_file.exists() and not config_file.read_bytes().startswith(CONFIG_HEADING.encode()):
        raise InputError(f"{config_file} is not SimNet's. Choose another --out.")
    write_json(folder.path / RUN_FILE, record)  # first, since it shows whose the other files are
    _write_config(record["command"], config)
    if starting_model:
        folder.write_model(starting_model, START_FOLDER)


def _write_config(command: str, config: Any) -> None:
    """What the run left open is left out, so that a repeat of it chooses in the same way."""
    settings = settings_of(config)
    left_out = {"left_open", *settings.get("left_open", ())}
    write_config(config.out, command, {n: v for n, v in settings.items() if n not in left_out})


def _finish(folder: Path, record: Mapping[str, Any]) -> None:
    write_card(folder, record)
    write_json(folder / RUN_FILE, record)
    _clean_up(folder, record)


def _clean_up(folder: Path, record: Mapping[str, Any]) -> None:
    if START_FOLDER in record["subfolders"]:
        remove_model_files(folder / START_FOLDER)
    if ADAPTED_FOLDER in record["subfolders"] and record["result"].get("adapted"):
        remove_model_files(folder / ADAPTED_FOLDER)
    (folder / STATE_FILE).unlink(missing_ok=True)


def _finished_result(folder: RunFolder, record: Mapping[str, Any]) -> Any:
    try:
        read_model_files(folder.path)
    except InputError as error:
        raise InputError(f"{error} To train it anew, choose another --out.") from error
    if folder.writes and folder.state_file.exists():  # it was killed while it cleaned up
        _clean_up(folder.path, record)
    say(f"{folder.path} is finished already")
    return record["result"]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, even by `kill -9`."""
    lock = FileLock(folder / _LOCK_FILE, blocking=False)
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
    recipe = ["--config", folder / CONFIG_FILE] if (folder / CONFIG_FILE).exists() else []
    flags = *recipe, "--init", folder, "--adapt", "--epochs", more, "--out", folder / "more"
    return (
        "Its learning rate has run its course, so more epochs are a new run from its model:\n"
        f"    simnet finetune {shlex.join(map(str, flags))}"
    )


def _changed_recipe(config: Any) -> dict[str, Any]:
    """For the model's card: any preset but the default, and what differs from the preset."""
    kind, changed = type(config), {}
    if (preset := getattr(config, "preset", None)) != getattr(kind, "preset", None):
        changed["preset"] = preset
    if isinstance(config, RunConfig) and config.model.is_pretrained:
        changed["decoder"] = config.model.decoder
    usual = recipe_of(kind())
    with suppress(InputError):  # a stopped run's preset may be gone
        usual = recipe_of(with_settings(kind(), preset_of(kind, changed)))
    own = {n: v for n, v in recipe_of(config).items() if n in config.given or n not in _AUTOMATIC}
    return changed | {name: value for name, value in own.items() if value != usual[name]}


def _spelled(setting: object) -> object:
    return "not given" if setting is None else setting


def _recorded(config: Any) -> dict[str, Any]:
    return {name: as_json(value) for name, value in settings_of(config).items()}


def _package_versions() -> dict[str, str]:
    found = (each for name in _PACKAGES for each in metadata.distributions(name=name))
    return {each.name: each.version for each in found}
