"""An ablation's runs, each with its stages' settings and folders."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from data_tools.errors import InputError
from data_tools.io.storage import fingerprint
from data_tools.metrics.run_table import Arm
from simnet.config.ablation import MAX_RUNS, AblateConfig, Grid
from simnet.config.commands import FinetuneConfig, PretrainConfig, RunConfig
from simnet.config.model import ModelConfig, is_pretrained
from simnet.config.settings import (
    Settings,
    flag,
    from_text,
    hints_of,
    settings_of,
    unmet_needs,
    with_settings,
)
from simnet.saved.recorded import resolve
from simnet.stages.first_model import plugin_code

Varied = Mapping[str, Mapping[str, Any]]
"""For each varied setting, its values by how they were typed."""

_OWN_TO_EACH_STAGE = {"epochs", "learning_rate", "objective"}
# Runs are compared on the same images, and the grid has flags of its own for the rest.
_FIXED = {"data", "split_seed", "seed", "out", "json", "config", "plugin", *vars(Grid())}
_FINETUNING = settings_of(FinetuneConfig()).keys()
_STARTS = {"both": ("scratch", "pretrained"), "on": ("pretrained",), "off": ("scratch",)}


@dataclass(frozen=True)
class Earlier:
    """The settings of each stage that a begun ablation keeps, where today's would differ."""

    pretraining: Settings = field(default_factory=dict)
    finetuning: Settings = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    """What its rows call the varied settings that have been renamed since."""


@dataclass(frozen=True)
class PlannedRun:
    arm: Arm
    seed: int
    pretraining: PretrainConfig | None
    settings: Settings

    def finetuning(self) -> FinetuneConfig:
        """It reads the pretrained decoder, so ask once that is there."""
        if self.pretraining is None:
            return self.from_scratch()
        return resolve(FinetuneConfig, {**self.settings, "init": self.pretraining.out})

    def from_scratch(self) -> FinetuneConfig:
        return finetuning_config(self.settings)


def pretraining_config(typed: Settings, kept: Settings) -> PretrainConfig:
    own = {name: value for name, value in typed.items() if _is_for_pretraining(name)}
    own = {name.removeprefix("pretrain_"): value for name, value in own.items()}
    if is_pretrained(own.get("decoder", "")):  # it is helped by what the default tower learns
        del own["decoder"]
    return resolve(PretrainConfig.with_plugin_settings(), kept | own)


def finetuning_config(typed: Settings) -> FinetuneConfig:
    own = _for_finetuning(typed)
    if is_pretrained(own.get("decoder", "")):  # those of the other rows would be no use to it
        own = {n: v for n, v in own.items() if n not in ("encoder", "encoder_weights", "features")}
    return resolve(FinetuneConfig, own | {"from_scratch": True})


def plan_runs(
    grid: Grid, typed: Settings, out: Path, earlier: Earlier | None = None
) -> list[PlannedRun]:
    """Seed by seed, so that a half-done ablation already covers every arm."""
    varied = _varied(grid.vary)
    names = (name for words in grid.layers for name in words.split(",") if name)
    layouts = list(dict.fromkeys(n if is_pretrained(n) else ModelConfig(n).layers for n in names))
    if not layouts:
        raise InputError("--layers needs a layout, such as ST.")
    starts = list(product(layouts, _STARTS[grid.pretraining]))
    starts += [(layouts[0], "shuffled")] * grid.shuffle_targets
    count = grid.seeds * len(starts) * math.prod(map(len, varied.values()))
    if count > MAX_RUNS:
        raise InputError(f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}.")

    first_seed = typed.get("seed", 0)
    choices = [dict(zip(varied, texts, strict=True)) for texts in product(*varied.values())]
    runs = {}
    for seed, choice, (layers, start) in product(range(grid.seeds), choices, starts):
        settings = {**typed, **{name: varied[name][text] for name, text in choice.items()}}
        # The tasks of an srun step are jobs with runs of their own.
        settings |= {"seed": first_seed + seed, "join_tasks": "off"}
        settings["decoder" if is_pretrained(layers) else "layers"] = layers
        run = _run(layers, start, choice, settings, out, earlier or Earlier())
        plugin_code(run.from_scratch())  # refuses bad settings before any run starts
        runs[run.arm, run.seed] = run
        if run.pretraining:
            plugin_code(run.pretraining)
    return list(runs.values())


def check_flags_matter(runs: Sequence[PlannedRun], typed: Iterable[str], grid: Grid) -> None:
    """Refuse a typed or varied setting that would do nothing in any of the runs."""
    stages: list[tuple[str, RunConfig]] = []
    for run in {run.arm: run for run in runs}.values():
        if run.pretraining:
            start = {"init": run.pretraining.out, "from_scratch": False}
            stages += [("pretrain", run.pretraining)]
            stages += [("finetune", with_settings(run.from_scratch(), start))]
        else:
            stages += [("finetune", run.from_scratch())]

    for name in (*typed, *_varied(grid.vary)):
        takes = {"pretrain": _is_for_pretraining(name), "finetune": name in _FINETUNING}
        configs = [config for stage, config in stages if takes[stage]]
        if not configs:
            raise InputError(f"{flag(name)} does nothing with --pretraining off. Leave it out.")
        own = name.removeprefix("pretrain_")
        unmet = [unmet_needs(each, [own]) for each in configs if settings_of(each).get(own)]
        if unmet and all(unmet):
            raise InputError(f"{flag(name)} does nothing without {unmet[0][own]}. Leave it out.")


def run_folder(out: Path, arm: Arm, seed: int, stage: str) -> Path:
    words = str(arm).replace(" ", "_")
    plain = re.sub(r"[^\w+=.-]", "-", words)[:100]
    name = plain if plain == words else f"{plain}-{fingerprint(words)}"
    return out / "runs" / name / f"seed-{seed}" / stage


def _run(
    layers: str,
    start: str,
    choice: Mapping[str, str],
    settings: Settings,
    out: Path,
    earlier: Earlier,
) -> PlannedRun:
    def folder(arm: Arm, stage: str) -> Path:
        return run_folder(out, arm, settings["seed"], stage)

    def arm_of(choice: Mapping[str, str]) -> Arm:
        labelled = sorted((earlier.labels.get(name, name), text) for name, text in choice.items())
        return Arm(layers, start, " ".join(f"{label}={text}" for label, text in labelled))

    # Arms that differ in no setting of a stage share that stage's run.
    arm, pretraining = arm_of(_for_finetuning(choice) if start == "scratch" else choice), None
    if start != "scratch":
        pretrained = arm_of(
            {name: text for name, text in choice.items() if _is_for_pretraining(name)}
        )
        own = {"out": folder(pretrained, "pretrain"), "shuffle_targets": start == "shuffled"}
        pretraining = pretraining_config({**settings, **own}, earlier.pretraining)
    finetuning = earlier.finetuning | _for_finetuning(settings) | {"out": folder(arm, "finetune")}
    return PlannedRun(arm, settings["seed"], pretraining, finetuning)


def _varied(requests: Sequence[str]) -> Varied:
    varied: dict[str, dict[str, Any]] = {}
    kind = AblateConfig.with_plugin_settings()
    for request in requests:
        name, _, values = request.partition("=")
        name = name.strip(" -").replace("-", "_")
        texts = [text.strip() for text in values.split(",") if text.strip()]
        if name in _FIXED or name not in hints_of(kind) or not texts:
            raise InputError(
                f"--vary {request[:80]} must be NAME=a,b with a flag of pretrain or finetune, as "
                "in --vary cell=lstm,gru. Layouts, seeds, the data and its splits can't be varied."
            )
        varied.setdefault(name, {}).update({t: from_text(kind, name, t) for t in texts})
    return dict(sorted(varied.items()))


def _is_for_pretraining(name: str) -> bool:
    shared = hints_of(PretrainConfig.with_plugin_settings()).keys() - _OWN_TO_EACH_STAGE
    return name in shared or name.startswith("pretrain_")


def _for_finetuning(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in _FINETUNING}
