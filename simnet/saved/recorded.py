"""What saved runs pass on to a command: their settings, their data and their starting model."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_tools.datasets import DataSource
from data_tools.errors import InputError
from data_tools.io.progress import say
from simnet.config.commands import PRETRAIN_OUT, FinetuneConfig, RunConfig
from simnet.config.decoding import BeamConfig
from simnet.config.files import PRESET_NAMES, SHIPPED, read_preset
from simnet.config.layering import Command, given_settings, layer, load_plugins, preset_of
from simnet.config.model import is_pretrained
from simnet.config.settings import (
    Settings,
    checked,
    describe_settings,
    flag,
    hints_of,
    setting_name,
    settings_of,
    unmet_needs,
    with_settings,
)
from simnet.encoders.vit_configs import is_known, plain_name
from simnet.models.vlm.base_model import BaseModel
from simnet.parts.model import CAPTIONER, PRETRAINED, Model
from simnet.saved import upgrade
from simnet.saved.model_files import DESCRIPTION_FILE, WEIGHTS_FILE, is_shipped, locate
from simnet.saved.models import read_model
from simnet.saved.runs import (
    OF_THE_PROCESS,
    RUN_FILE,
    START_FOLDER,
    has_begun,
    read_run,
    recipe_of,
    recorded_settings,
)

_DATA_SETTINGS = (*hints_of(DataSource), "features", "encoder_weights", "skip_damaged", "text")
_OF_THE_PARTS = ("encoder", "index", "limit", "tokens", "tokenizer_version")
_CHOSEN_ON_VALIDATION = ("guidance", "consensus", "judge_weight", "word_check")


def configure(kind: type[Command], typed: Mapping[str, Any]) -> Command:
    """A command's whole config, from its typed flags. A flag that would do nothing is refused."""
    kind = load_plugins(kind, typed)
    config = resolve(kind, given_settings(kind, typed, upgrade.config_file))
    if getattr(config, "TAKES_PRESET", False) and not getattr(config, "is_recorded", False):
        for name, needed in unmet_needs(config, list(map(setting_name, typed))).items():
            raise InputError(f"{flag(name)} does nothing without {needed}. Leave it out.")
    return config


def resolve(kind: type[Command], given: Settings) -> Command:
    """The settings of the run in --out if these are its own, and otherwise those of a new one."""
    if config := _as_recorded(kind, given):
        return config
    if not (issubclass(kind, FinetuneConfig) and kind.TAKES_PRESET):
        return layer(kind, given)
    inherited = _inherited(given)
    chosen = list(_CHOSEN_ON_VALIDATION)
    stated = preset_of(kind, given) | inherited | given
    if (inherited | given).get("adapt"):  # it may keep the starting model's index and beam, or not
        chosen, stated = [*chosen, "index"], given
    if not stated.keys() & vars(BeamConfig()):  # its three settings only make sense together
        chosen += vars(BeamConfig())
    inherited["left_open"] = tuple(name for name in chosen if name not in given)
    config = layer(kind, given, inherited)
    if not config.model.is_pretrained:
        return config
    base = BaseModel.find(config.model.decoder)  # a run stays with the commit that it began with
    grid = (inherited | given).get("grid", base.tower.region_grid)
    return with_settings(config, {"decoder": base.name, "grid": grid})


def starting_model(config: FinetuneConfig) -> Model | None:
    """That of --init. A vision-language model takes only the parts of a pretrained one."""
    if not config.init:
        return None
    init = _as_it_was(config, config.init)
    if config.model.is_pretrained and init.kind == PRETRAINED and not init.shape.is_pretrained:
        if init.regions and init.inherited_parts.keys() - {init.reads}:
            raise InputError(
                f"The tower in {config.init} attends to regions of its own encoder, which "
                f"{config.model.decoder} doesn't give. Pretrain with --layers ST."
            )
        return replace(init, weights={}, regions=None)
    return init


def _as_it_was(config: FinetuneConfig, init: Path) -> Model:
    """A stopped run has its start in its own folder, whatever has become of --init."""
    if config.is_recorded:
        record = read_run(config.out)
        if record["result"] is None and record["settings"]["init"] == str(init.absolute()):
            if START_FOLDER in record["subfolders"] and (config.out / START_FOLDER).exists():
                return replace(read_model(config.out / START_FOLDER), checksum=None)
            if (config.out / WEIGHTS_FILE).exists():  # it has all that training doesn't change
                kind = CAPTIONER if config.adapt else PRETRAINED
                return replace(read_model(config.out), kind=kind, checksum=None)
    return read_model(init)


def recorded_data(folder: Path, given: Mapping[str, Any]) -> Settings:
    """A run's settings for data and features, less those that the `given` ones outdate."""
    recorded = recorded_settings(folder)
    found = {name: recorded[name] for name in _DATA_SETTINGS if recorded.get(name) is not None}
    found = _checked(FinetuneConfig, found, folder)
    data, own = given.get("data"), found.get("data")
    if data and not (own and data.expanduser().resolve() == own.resolve()):
        # It may be a copy, in which another seed would put training images among the test ones.
        found = {name: found[name] for name in ("encoder_weights", "split_seed") if name in found}
    if given.get("images") or given.get("train_encoder"):
        found.pop("features", None)
    return found


def recorded_weights(folder: Path) -> Path | None:
    """The local file with the encoder's weights that a run was given, if it is still there."""
    path = recorded_data(folder, {}).get("encoder_weights")
    return path if path and path.exists() else None


def _as_recorded(kind: Any, given: Settings) -> Any:
    """None unless --out has a run of which `given` changes nothing and drops nothing."""
    if not getattr(kind, "TAKES_PRESET", False) or not has_begun(out := given.get("out", kind.out)):
        return None
    with suppress(InputError):  # the stage says what is wrong with the folder
        record, hints = read_run(out), hints_of(kind)
        own = {
            n: v for n, v in record["settings"].items() if n in hints and n not in OF_THE_PROCESS
        }
        own = checked(kind, own)
        names_only_the_run = "out" in given and given.keys() <= OF_THE_PROCESS
        is_dropped = any(name not in given for name in record["given"] or ())
        if record["command"] != kind.COMMAND or (is_dropped and not names_only_the_run):
            return None
        settings = own | given
        for name in ("encoder", "decoder"):
            if given.get(name) == plain_name(own.get(name) or ""):
                settings[name] = own[name]  # at the commit that the run began with
        if init := given.get("init"):
            is_the_same = init == SHIPPED and own["init"] and is_shipped(own["init"])
            settings["init"] = own["init"] if is_the_same else locate(init)
        earlier: RunConfig = with_settings(kind(), own)
        config: RunConfig = with_settings(kind(), settings)
        if (config.preset, recipe_of(config)) == (earlier.preset, recipe_of(earlier)):
            if record["given"] is None:
                say(f"Settings that were not given are those in {out / RUN_FILE}")
            return replace(config, given=given, is_recorded=True)
    return None


def _inherited(given: Settings) -> Settings:
    """What --init passes on."""
    chosen = preset_of(FinetuneConfig, given) | given
    if chosen.get("from_scratch") and not chosen.get("init"):
        return {}
    if (is_base := is_pretrained(chosen.get("decoder", ""))) and not chosen.get("init"):
        return {}
    if not chosen.get("init") and not (PRETRAIN_OUT / DESCRIPTION_FILE).exists():
        raise InputError(
            f"There is no pretrained model in {PRETRAIN_OUT}. Run pretrain first, name its --out "
            "with --init, or add --from-scratch."
        )
    init = read_model(chosen.get("init") or PRETRAIN_OUT)
    if init.shape.is_pretrained and not init.weights:
        raise InputError(f"{chosen['init']} is a vision-language model. Give it as --decoder.")
    found = _from_model(init, takes_search=not given.get("preset")) | _from_run(init, given)
    if is_base and init.kind == PRETRAINED:  # it takes the parts, and nothing of the tower's
        found = {n: v for n, v in found.items() if n in (*_OF_THE_PARTS, *_DATA_SETTINGS)}
    stored = {n for n, each in describe_settings(FinetuneConfig).items() if "stored" in each.marks}
    found = {name: value for name, value in found.items() if name not in stored}
    return found | {"init": init.folder, "from_scratch": False}


def _from_model(init: Model, takes_search: bool) -> Settings:
    found = settings_of(init.shape) | settings_of(init.text)
    found["encoder"] = init.encoder.name if is_known(init.encoder.name) else None
    if takes_search and (preset := init.recipe.get("preset")) in PRESET_NAMES:
        found = read_preset(preset, FinetuneConfig) | found | {"preset": preset}
    if init.kind == CAPTIONER:
        found |= {"adapt": True, "extend_vocabulary": True}
    if init.kind == CAPTIONER and takes_search:
        found |= settings_of(init.search)
        for part in init.parts.values():  # its search was tuned for them
            found |= part.settings()
    if source := init.input_source:  # a captioner keeps no captions unless they were asked for
        found |= source.settings() if init.kind == CAPTIONER else {"index": "distilled"}
    return found


def _from_run(init: Model, given: Settings) -> Settings:
    if not (recorded := recorded_settings(init.folder)):
        return {}
    names = ["freeze_embedding"]
    if init.kind == PRETRAINED and "data" not in given:  # both stages of one trial
        names.append("limit")
    if not init.weights:  # no decoder holds them yet
        names.append("word_vectors")
    found = {name: recorded[name] for name in names if name in recorded}
    return recorded_data(init.folder, given) | _checked(FinetuneConfig, found, init.folder)


def _checked(kind: Any, recorded: Settings, folder: Path) -> Settings:
    try:
        return checked(kind, recorded)
    except InputError as error:
        raise InputError(f"{folder / RUN_FILE} is damaged: {error}") from error
