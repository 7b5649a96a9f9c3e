"""An ablation: one run after another, each ending in a row of runs.csv, and then the tables."""

import math
import time
from collections.abc import Sequence
from typing import Any

from filelock import FileLock

from data_tools.datasets import Split
from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import atomic_write, undefined_as_null
from data_tools.metrics import METRICS
from data_tools.metrics.run_table import Facts, Row, add_row, read_rows, variety_facts
from simnet.config.ablation import AblateConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.settings import Settings, settings_of
from simnet.reports.comparison import Summary, summarise, write_plots, write_tables
from simnet.reports.latex import latex
from simnet.saved.recorded import resolve
from simnet.saved.runs import start_run
from simnet.stages import finetune, pretrain
from simnet.stages.ablation_folder import RUNS_FILE, claim_folder, earlier_settings
from simnet.stages.ablation_plan import (
    PlannedRun,
    plan_runs,
    seconds_for,
    spell,
)
from simnet.stages.model_scores import score_model
from simnet.stages.training_data import load_training_data
from simnet.training.loop import OnEpoch


def run(config: AblateConfig, on_epoch: OnEpoch = None) -> dict[str, Any]:
    summaries, failed = compare(config, on_epoch)
    check_finished(failed)
    return as_result(summaries)


def compare(
    config: AblateConfig, on_epoch: OnEpoch = None
) -> tuple[list[Summary], list[PlannedRun]]:
    """Do this job's runs, and write the tables. Returns their rows, and the runs that failed."""
    grid, out = config.grid, config.out
    typed = {
        n: v for n, v in config.given.items() if n not in ("out", "json", "config", *vars(grid))
    }
    runs = plan_runs(grid, typed, out, earlier_settings(out, typed))
    arms = {str(run.arm).lower(): run.arm for run in runs}
    baseline = arms.get(" ".join((grid.baseline or str(runs[0].arm)).lower().split()))
    if baseline is None:
        names = ", ".join(repr(str(arm)) for arm in arms.values())
        raise InputError(f"--baseline must be one of {names}.")
    failed = run_ablation(runs, config, typed, on_epoch)

    planned = {(run.arm, run.seed) for run in runs}
    rows = [row for row in read_rows(out / RUNS_FILE) if (row.arm, row.facts.seed) in planned]
    summaries = [] if grid.dry_run else summarise(rows, list(arms.values()), baseline)
    if summaries:
        write_tables(out, summaries)
        write_plots(out, summaries)
        with atomic_write(out / "table.tex") as file:
            file.write(latex(summaries, grid.metrics).encode())
        say(f"\n{len(rows)} of {len(runs)} runs are in the tables and the plot in {out}")
    return summaries, failed


def as_result(summaries: Sequence[Summary]) -> dict[str, Any]:
    records = (each.as_record().items() for each in summaries)
    rows = [{key: v / 100 if key.startswith(METRICS) else v for key, v in r} for r in records]
    return {"rows": undefined_as_null(rows)}


def check_finished(failed: Sequence[PlannedRun]) -> None:
    if names := "; ".join(f"{run.arm}, seed {run.seed}" for run in failed):
        raise InputError(
            f"These runs failed, as said above: {names}. The same command retries them."
        )


def run_ablation(
    runs: Sequence[PlannedRun], config: AblateConfig, typed: Settings, on_epoch: OnEpoch
) -> list[PlannedRun]:
    """Do this job's share of the runs that have no row yet. Returns those that failed."""
    grid, out, precision = config.grid, config.out, start_run(runs[0].from_scratch())
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out} can't be used as a folder ({error.strerror}).") from error
    # The first job of an array fills the caches, and the others then find them full.
    with FileLock(out / ".lock"):
        configs = [each.from_scratch() for each in runs]
        attending = next((each for each in configs if each.model.wanted_grid), configs[0])
        if attending is not configs[0] and not attending.extraction.features:
            load_training_data(attending, precision)  # one pass gives the regions and the vectors
        data = load_training_data(configs[0], precision)
        split = claim_folder(runs, config, typed, data, precision)
        done = {(row.arm, row.facts.seed) for row in read_rows(out / RUNS_FILE)}
        own = [run for run in runs[grid.job :: grid.jobs] if (run.arm, run.seed) not in done]
        estimates = [seconds_for(run, data, precision) for run in own]
        _say_plan(runs, own, estimates)
        if grid.dry_run:
            return []
        towers = (run.pretraining for run in own if run.pretraining)
        if first := next((each for each in towers if each.objective == "paper"), None):
            pretrain.build_quadruples(first, data)
    del data

    failed, began = [], time.monotonic()
    for number, run in enumerate(own):
        pace = (time.monotonic() - began) / sum(estimates[:number]) if number else 1
        left = spell(pace * sum(estimates[number:]))
        say(f"\n== Run {number + 1} of {len(own)}: {run.arm}, seed {run.seed}. {left} left ==")
        try:
            add_row(out / RUNS_FILE, _measure(run, split, config, on_epoch))
        except Exception as error:  # whatever ends one run must not end the night's others
            say(f"error: {run.arm}, seed {run.seed}, failed: {error}")
            failed.append(run)
    return failed


def _say_plan(
    runs: Sequence[PlannedRun], own: Sequence[PlannedRun], estimates: Sequence[float]
) -> None:
    for arm in dict.fromkeys(run.arm for run in runs):
        seeds = ", ".join(str(run.seed) for run in own if run.arm == arm)
        say(f"  {arm}: " + (f"seeds {seeds}" if seeds else "nothing to do"))
    if own:
        say(f"{len(own)} of {len(runs)} runs to do here, in roughly {spell(sum(estimates))}")


def _measure(run: PlannedRun, split: Split, ablation: AblateConfig, on_epoch: OnEpoch) -> Row:
    seconds = 0
    if run.pretraining:
        seconds = pretrain.run(run.pretraining, on_epoch)["seconds"]
    config = run.finetuning()
    result = finetune.run(config, on_epoch)
    scoring = settings_of(config.source) | settings_of(config.extraction) | vars(config.runtime)
    scoring |= {
        "model": (config.out,),
        "split": split,
        "bootstrap_samples": 1,
        "skip_damaged": False,
    }
    # Rows can be subtracted only if they count the same unit, whichever their models write.
    scoring |= {"tokens": ablation.text.tokens, "metrics": METRICS}
    evaluation = score_model(resolve(EvaluateConfig, scoring))
    facts = Facts(
        run.seed,
        result["parameters"],
        seconds + result["seconds"] if ablation.grid.times else math.nan,
        result["best_epoch"],
        100 * (math.nan if result["CIDEr"] is None else result["CIDEr"]),
        **variety_facts(evaluation.traits),
    )
    return Row.of(run.arm, facts, *evaluation.scores)
