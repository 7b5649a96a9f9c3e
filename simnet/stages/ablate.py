"""Carrying a plan out: one run after another, each ending in a row of runs.csv."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from data_tools.datasets import Split, load_dataset
from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import fingerprint, write_json
from data_tools.metrics.run_table import Facts, Row, add_row, read_rows
from simnet import runtime
from simnet.config.ablation import Grid
from simnet.config.commands import EvaluateConfig, ScoringConfig
from simnet.saved.runs import RUN_VERSION, differences, read_run_file, recipe_of
from simnet.stages import evaluate_model, finetune, pretrain
from simnet.stages.ablation_plan import (
    PlannedRun,
    Settings,
    finetuning_config,
    pretraining_config,
    seconds_for,
    spell,
)
from simnet.stages.training_data import TrainingData, load_training_data

RUNS_FILE, RECIPE_FILE = "runs.csv", "ablation.json"


def run_ablation(
    runs: Sequence[PlannedRun], grid: Grid, typed: Settings, out: Path
) -> list[PlannedRun]:
    """Do this job's share of the runs that have no row yet. Returns those that failed."""
    precision = runtime.start(runs[0].from_scratch().runtime)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out} can't be used as a folder ({error.strerror}).") from error
    # The first job of an array fills the caches, and the others then find them full.
    with FileLock(out / ".lock"):
        data = load_training_data(runs[0].from_scratch(), precision)
        split = _claim(out, grid, typed, data)
        done = {(row.arm, row.facts.seed) for row in read_rows(out / RUNS_FILE)}
        own = [run for run in runs[grid.job :: grid.jobs] if (run.arm, run.seed) not in done]
        estimates = [seconds_for(run, data, precision) for run in own]
        _say_plan(runs, own, estimates)
        if grid.dry_run:
            return []
        if first := next((run.pretraining for run in own if run.pretraining), None):
            pretrain.quadruples_for(first, data)
    del data

    failed, began = [], time.monotonic()
    for number, run in enumerate(own):
        pace = (time.monotonic() - began) / sum(estimates[:number]) if number else 1
        left = spell(pace * sum(estimates[number:]))
        say(f"\n== Run {number + 1} of {len(own)}: {run.arm}, seed {run.seed}. {left} left ==")
        try:
            add_row(out / RUNS_FILE, _measure(run, split, grid.times))
        except Exception as error:  # whatever ends one run must not end the night's others
            say(f"error: {run.arm}, seed {run.seed}, failed: {error}")
            failed.append(run)
    return failed


def _claim(out: Path, grid: Grid, typed: Settings, data: TrainingData) -> Split:
    """Rows that are in the table must come from this very recipe and data."""
    stages = {"pretrain_": pretraining_config(typed), "": finetuning_config(typed)}
    dataset = load_dataset(stages[""].source, need_images=False)
    split = grid.split or ("test" if dataset.split("test") else "val")
    if not (scored := dataset.split(split)):
        raise InputError(f"{typed.get('data')} has no {split} split. Leave --split out.")

    inputs = {"scored images": fingerprint([(each.name, each.captions) for each in scored])}
    inputs["data"] = data.fingerprints()["data"]
    # An encoder's last bits differ between machines, so its weights stand for its features.
    inputs["features"] = data.encoder.weights or data.fingerprints()["features"]
    record = {"format_version": RUN_VERSION, "command": "ablate", "inputs": inputs, "result": None}
    settings: dict[str, object] = {}
    defaults: dict[str, object] = {}
    for prefix, config in stages.items():
        own = recipe_of(config).items()
        settings |= {prefix + name: value for name, value in own if name != "seed"}
        defaults |= {prefix + name: value for name, value in recipe_of(type(config)()).items()}
    record["settings"] = settings

    if not (out / RUNS_FILE).exists():
        write_json(out / RECIPE_FILE, record)
    elif found := differences(read_run_file(out / RECIPE_FILE), record, defaults):
        shown = [
            line for line in found if line.replace("--pretrain-", "--") not in set(found) - {line}
        ]
        raise InputError(
            "\n  ".join([f"{out} holds another ablation. Choose another --out.", *shown])
        )
    return split


def _say_plan(
    runs: Sequence[PlannedRun], own: Sequence[PlannedRun], estimates: Sequence[float]
) -> None:
    for arm in dict.fromkeys(run.arm for run in runs):
        seeds = ", ".join(str(run.seed) for run in own if run.arm == arm)
        say(f"  {arm}: " + (f"seeds {seeds}" if seeds else "nothing to do"))
    if own:
        say(f"{len(own)} of {len(runs)} runs to do here, in roughly {spell(sum(estimates))}")


def _measure(run: PlannedRun, split: Split, times: bool) -> Row:
    seconds = pretrain.run(run.pretraining)["seconds"] if run.pretraining else 0
    config = run.finetuning()
    result = finetune.run(config)
    evaluation = evaluate_model.run(
        EvaluateConfig(
            model=(config.out,),
            split=split,
            source=config.source,
            extraction=config.extraction,
            scoring=ScoringConfig(bootstrap_samples=1),
            runtime=config.runtime,
        )
    )
    scores, traits = evaluation.scores, evaluation.traits
    facts = Facts(
        run.seed,
        result["parameters"],
        seconds + result["seconds"] if times else math.nan,
        result["best_epoch"],
        100 * (math.nan if result["CIDEr"] is None else result["CIDEr"]),
        100 * traits["distinct_share"],
        100 * traits["novel_share"],
        int(traits["words_used"]),
    )
    return Row.of(run.arm, facts, scores)
