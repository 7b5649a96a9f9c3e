"""An ablation's record, which keeps rows of unlike runs out of one table."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import msgspec

from data_tools.datasets import Split, load_dataset
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.storage import fingerprint, write_json
from data_tools.io.text_files import read_json
from data_tools.metrics.registry import REGISTRY
from data_tools.metrics.run_table import Row, read_rows, write_rows
from data_tools.text.language import is_english, usual_unit
from data_tools.tokenizer import TokenUnit
from simnet.config.ablation import AblateConfig
from simnet.config.files import CONFIG_FILE, CONFIG_HEADING, write_config
from simnet.config.settings import Settings, checked
from simnet.runtime import Precision
from simnet.saved import upgrade
from simnet.saved.runs import (
    RUN_FILE,
    RUN_VERSION,
    differences,
    input_differences,
    read_run_file,
    recipe_of,
)
from simnet.stages.ablation_plan import Earlier, PlannedRun, finetuning_config, pretraining_config
from simnet.stages.first_model import first_model, plugin_code
from simnet.stages.training_data import load_training_data
from simnet.training.data import TrainingData

RUNS_FILE, RECIPE_FILE, LOCK_FILE = "runs.csv", "ablation.json", ".lock"
CAPTIONS_FILE = "scored-captions.json"
"""In a run's folder: the results file that its row was scored from."""
_OWN_FILES = (
    *(RECIPE_FILE, RUNS_FILE, CONFIG_FILE),
    *("table.csv", "table.md", "table.tex", "plot.png", "plot.pdf"),
)
_FITTED_TO_DATA = ("tokens", "max_length", "selection_metric", "batch_size")


@dataclass(frozen=True)
class Scoring:
    """How every row is scored. Rows can be subtracted only if they count the same unit."""

    split: Split
    tokens: TokenUnit
    has_english_words: bool

    def suits(self, metric: str) -> bool:
        return self.has_english_words or not REGISTRY[metric].needs_english


def check_is_ours(out: Path) -> None:
    """Refuse a folder in which ablate would replace a file that it can't show that it wrote."""
    # Files are listed before the record is read, since another job of an array writes it first.
    taken = [name for name in _OWN_FILES if os.path.lexists(out / name)]
    record = None
    with suppress(InputError):
        record = read_json(out / RECIPE_FILE)
    if isinstance(record, dict) and record.get("command") == "ablate":
        taken = []
        with suppress(OSError):
            if not (out / CONFIG_FILE).read_bytes().startswith(CONFIG_HEADING.encode()):
                taken.append(CONFIG_FILE)
    for name in (LOCK_FILE, f".{RUNS_FILE}.lock"):  # taking a lock empties its file
        with suppress(OSError):
            taken += [name] if (out / name).stat().st_size else []
    if taken:
        raise InputError(
            f"{out} holds {', '.join(taken)}, which ablate would replace and can't show that it "
            f"wrote. Choose another --out or, if this is an ablation, restore its {RECIPE_FILE}."
        )


def recorded_scoring(out: Path) -> Scoring | None:
    """None for an ablation that no release since format version 3 has gone on with."""
    if "scoring" not in (record := read_run_file(out / RECIPE_FILE)):
        return None
    try:
        return msgspec.convert(record["scoring"], Scoring)
    except msgspec.ValidationError as error:
        raise InputError(f"{out / RECIPE_FILE} is damaged. Restore it from a copy.") from error


def comparable_rows(out: Path) -> list[Row]:
    """The rows of runs.csv, less the METEOR that earlier releases gave to any language."""
    rows = read_rows(out / RUNS_FILE)
    if not rows or (scoring := recorded_scoring(out)) is None:
        return rows
    return [
        replace(row, scores={name: v for name, v in row.scores.items() if scoring.suits(name)})
        for row in rows
    ]


def without_retired_preset(out: Path, typed: Settings) -> Settings:
    """An ablation that began with one has its values in its record."""
    return upgrade.without_retired_preset(typed) if _earlier_record(out) else typed


def _earlier_record(out: Path) -> dict[str, Any] | None:
    """That of a begun ablation which doesn't say which of its settings were typed."""
    has_begun = (out / RUNS_FILE).exists() or any(out.glob("runs/*/*/*/*.safetensors"))
    record = read_run_file(out / RECIPE_FILE) if has_begun else None
    return record if record and record["given"] is None else None


def earlier_settings(out: Path, typed: Settings) -> Earlier:
    """What an ablation of an earlier release in `out` began with."""
    if not (record := _earlier_record(out)):
        return Earlier()
    recorded, kept = record["settings"], []
    for prefix, stage in (
        ("pretrain_", pretraining_config(typed, {})),
        ("", finetuning_config(typed)),
    ):
        today, stored = recipe_of(stage), ("keep_copies", "literal", "tokenizer_version")
        usual = recipe_of(type(stage)())  # a setting that came later had its default then
        own = {name: recorded.get(prefix + name, usual[name]) for name in today}
        differing = {n: v for n, v in own.items() if v != today[n] or n in _FITTED_TO_DATA}
        differing |= {name: recorded[name] for name in stored if name in recorded}
        kept.append(checked(type(stage), differing))
    rows = [row.arm.variant for row in read_rows(out / RUNS_FILE)]
    labels = upgrade.row_labels([*rows, *(folder.name for folder in out.glob("runs/*"))])
    return Earlier(kept[0], kept[1], labels)


def claim_folder(
    runs: Sequence[PlannedRun],
    config: AblateConfig,
    typed: Settings,
    data: TrainingData,
    precision: Precision,
) -> Scoring:
    """Rows that are in the table must come from this very recipe and these inputs.

    `data` is the first run's.
    """
    out, earlier = config.out, earlier_settings(config.out, typed)
    stages = {
        "pretrain_": pretraining_config(typed, earlier.pretraining),
        "": finetuning_config(earlier.finetuning | typed),
    }
    dataset = load_dataset(stages[""].source, need_images=False)
    split = config.grid.split or ("test" if dataset.split("test") else "val")
    if not (scored := dataset.split(split)):
        raise InputError(f"{typed.get('data')} has no {split} split. Leave --split out.")
    references = [caption for example in scored for caption in example.captions]
    unit = (earlier.finetuning | typed).get("tokens") or usual_unit(references)
    scoring = Scoring(split, unit, unit == "word" and is_english(references))
    if config.grid.columns:
        for metric in config.grid.metrics:
            if not scoring.suits(metric):
                raise InputError(f"{metric} is only for English words. Take it out of --columns.")

    settings: Settings = {}
    defaults: Settings = {}
    for prefix, stage in stages.items():
        settings |= {prefix + name: v for name, v in recipe_of(stage).items() if name != "seed"}
        defaults |= {prefix + name: v for name, v in recipe_of(type(stage)()).items()}
    inputs = {"scored images": fingerprint([(each.name, each.captions) for each in scored])}
    record = {"format_version": RUN_VERSION, "command": "ablate", "inputs": inputs, "result": None}
    record |= {
        "given": sorted(typed),
        "settings": settings,
        "arms": _inputs_of_arms(runs, data, precision),
    }
    if (out / RUNS_FILE).exists():
        record = _joined(read_run_file(out / RECIPE_FILE), record, defaults, runs, config)
    write_json(out / RECIPE_FILE, record | {"scoring": asdict(scoring)})
    repeated = {
        name: v for name, v in config.given.items() if name not in ("job", "jobs", "dry_run")
    }
    write_config(out, "ablate", repeated)
    return scoring


def _inputs_of_arms(
    runs: Sequence[PlannedRun], data: TrainingData, precision: Precision
) -> dict[str, dict[str, str | None]]:
    """The fingerprints that each arm's runs will record. Arms with the same data share the work."""
    arms: dict[str, dict[str, str | None]] = {}
    known: dict[object, dict[str, str | None]] = {}
    for arm, run in {run.arm: run for run in runs}.items():
        config = run.from_scratch()
        images = config.source, config.limit, config.extraction, config.model.wanted_grid
        key = *images, config.text, config.words
        if key not in known:
            own = load_training_data(config, precision) if known else data
            inputs = first_model(config, own).fingerprints
            # An encoder's last bits differ between machines, so its weights stand for its features.
            known[key] = inputs | {"features": own.encoder.weights or inputs["features"]}
            if own.encoder.weights:
                known[key].pop("regions", None)
        arms[str(arm)] = known[key] | {"plug-in code": plugin_code(config)}
    return arms


def _joined(
    earlier: dict[str, Any],
    now: dict[str, Any],
    defaults: Settings,
    runs: Sequence[PlannedRun],
    config: AblateConfig,
) -> dict[str, Any]:
    out, recorded = config.out, earlier.get("arms", {})
    if not (isinstance(recorded, dict) and all(isinstance(v, dict) for v in recorded.values())):
        raise InputError(f"{out / RECIPE_FILE} is damaged. Restore it from a copy.")
    found = differences(earlier, now, defaults)
    found = [line for line in found if line.replace("--pretrain-", "--") not in set(found) - {line}]
    rows = read_rows(out / RUNS_FILE)
    finished = {row.arm for row in rows}
    for arm, run in {run.arm: run for run in runs if run.arm in finished}.items():
        if (theirs := recorded.get(str(arm))) is None:
            theirs = _inputs_in_version_1(
                earlier, run, now["arms"][str(arm)], run.arm.variant == runs[0].arm.variant
            )
        found += input_differences(theirs, now["arms"][str(arm)])
    if found:
        lines = [f"{out} holds another ablation. Choose another --out.", *dict.fromkeys(found)]
        raise InputError("\n  ".join(lines))

    # Version 1 scored each row in its own model's tokens.
    other_unit = {f"tokens={unit}" for unit in get_args(TokenUnit) if unit != config.text.tokens}
    kept = [
        r for r in rows if str(r.arm) in recorded or not other_unit & set(r.arm.variant.split())
    ]
    if len(kept) < len(rows):
        warn(f"{len(rows) - len(kept):,} rows were scored in other tokens, and are scored again")
        write_rows(out / RUNS_FILE, kept)
    return earlier | {"format_version": RUN_VERSION, "arms": recorded | now["arms"]}


def _inputs_in_version_1(
    record: dict[str, Any], run: PlannedRun, now: dict[str, str | None], is_first: bool
) -> dict[str, str | None]:
    """It recorded the first arm's data and features. The rest is in any run folder that is left."""
    theirs = now | (record["inputs"] if is_first else {})
    for path in Path(run.settings["out"]).parents[1].glob(f"seed-*/*/{RUN_FILE}"):
        inputs = read_run_file(path)["inputs"]
        return theirs | {name: inputs.get(name) for name in ("data", "word vectors")}
    if now["word vectors"]:
        warn(
            f"the rows of {run.arm} don't record their word vectors. Make sure that they had these."
        )
    return theirs
