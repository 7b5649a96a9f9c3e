"""Config files and presets, which are TOML with flags as keys, and plug-in files."""

import os
import re
import sys
import tomllib
import traceback
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

import tomli_w

from data_tools.errors import InputError
from data_tools.io.storage import atomic_write, fingerprint
from data_tools.io.text_files import read_text
from simnet.config.settings import Settings, as_json, checked

CONFIG_FILE = "config.toml"
CONFIG_HEADING = "# To repeat this run: simnet"
SHIPPED = Path("shipped")
"""It stands for the model that comes with SimNet, wherever a model's folder is asked for."""
BUILT_IN_ENCODERS = ("vgg16", "vgg16-multilayer", "inception-v3", "resnet50", "siglip", "siglip2")

_PRESETS = Path(__file__).parent / "presets"
PRESET_NAMES = tuple(sorted(path.stem for path in _PRESETS.glob("*.toml")))
_TABLES = (
    "pretrain",
    "finetune",
    "evaluate",
    "ablate",
    "extract",
    "caption",
    "check",
    "report",
    "similar",
    "app",
    "export",
)
_OWN_FOLDERS = ("shipped", "checkpoints", "runs")
_MAX_BYTES = 2**20
# Where and how a command ran. The same run can be repeated with others.
_NOT_REPEATED = ("out", "config", "json", "coordinator", "processes", "process_id", "join_tasks")


def read_config(path: Path, kind: Any, prepare: Callable[[Settings], Settings] = dict) -> Settings:
    """The file's keys for one command: those at the top, and those in the command's own table."""
    path = path.expanduser()
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 MiB for a config file.")
    if not (text := read_text(path, remedy="Save it as UTF-8.")).strip():
        raise InputError(f"{path} is empty. Write settings into it, or leave --config out.")
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write lines such as hidden_size = 64 or cell = "
            "\"gru\", with a Windows path in 'single quotes'."
        ) from error
    tables = {name: document.pop(name) for name in _TABLES if isinstance(document.get(name), dict)}
    try:
        settings = checked(kind, prepare(document | kind.from_tables(tables)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if settings.get("config"):
        raise InputError(f"{path}: one config file can't name another. Copy its keys here.")
    for name in ("encoder", "decoder"):
        if settings.get(name):
            settings[name] = encoder_name(settings[name], path.parent)
    return {
        name: _starting_at(path.parent, value, is_model=name in ("init", "model", "runs"))
        for name, value in settings.items()
    }


def is_hub_id(path: Path, start: Path = Path()) -> bool:
    """OWNER/NAME[@REVISION], unless OWNER is a folder here: then it is a path, if a wrong one."""
    named = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", path.as_posix(), re.ASCII)
    return bool(named and named[1] not in _OWN_FOLDERS and not os.path.lexists(start / named[1]))


def encoder_name(typed: str | None, start: Path) -> str | None:
    """A model's folder becomes an absolute path, so that it holds in any working folder."""
    folder = start / os.path.expanduser(typed or "")  # noqa: PTH111 (Path's can raise)
    is_folder = typed and typed not in BUILT_IN_ENCODERS and os.path.isfile(folder / "config.json")  # noqa: PTH113
    return str(folder.resolve()) if is_folder else typed


def read_preset(name: str, kind: Any) -> Settings:
    if name not in PRESET_NAMES:
        raise InputError(f"--preset must be one of {', '.join(PRESET_NAMES)}, not {name[:40]!r}.")
    return read_config(_PRESETS / f"{name}.toml", kind)


def write_config(folder: Path, command: str, settings: Mapping[str, Any]) -> None:
    kept = {
        n: "None" if v is None else as_json(v)
        for n, v in settings.items()
        if n not in _NOT_REPEATED
    }
    heading = f"{CONFIG_HEADING} {command} --config {CONFIG_FILE} --out NEW_FOLDER\n"
    with atomic_write(folder / CONFIG_FILE) as file:
        file.write((heading + tomli_w.dumps(kept)).encode())


def load_plugin(path: Path) -> None:
    """Import a user's file, once for each version of its text."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"--plugin {path} is not a file. Check the path.")
    name = f"simnet_plugin_{fingerprint(str(path), path.read_bytes().hex())}"
    if name in sys.modules:
        return
    loader = SourceFileLoader(name, str(path))
    sys.modules[name] = module = module_from_spec(spec_from_loader(name, loader))  # type: ignore[arg-type]
    try:
        # Not through the loader, whose cached bytecode can miss an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error


def _starting_at(folder: Path, value: Any, is_model: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_starting_at(folder, item, is_model) for item in value)
    is_file = isinstance(value, Path) and value != SHIPPED
    if not is_file or (is_model and is_hub_id(value, folder)):
        return value
    return folder / value.expanduser()
