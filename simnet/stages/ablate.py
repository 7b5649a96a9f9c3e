"""An ablation: one run after another, each ending in a row of runs.csv, and then the tables."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

from filelock import FileLock

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import atomic_write, undefined_as_null, write_json
from data_tools.metrics.run_table import COLUMNS, Arm, Facts, Row, add_row, read_rows, variety_facts
from simnet.config.ablation import AblateConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.files import read_config
from simnet.config.settings import Settings, settings_of
from simnet.reports.comparison import Summary, records, summarise, write_plots, write_tables
from simnet.reports.latex import latex
from simnet.saved import upgrade
from simnet.saved.recorded import resolve
from simnet.saved.runs import start_run
from simnet.stages import finetune, pretrain
from simnet.stages.ablation_folder import (
    CAPTIONS_FILE,
    LOCK_FILE,
    RUNS_FILE,
    Scoring,
    check_is_ours,
    claim_folder,
    comparable_rows,
    earlier_settings,
    without_retired_preset,
)
from simnet.stages.ablation_plan import PlannedRun, check_flags_matter, plan_runs
from simnet.stages.model_scores import score_model
from simnet.stages.training_data import load_training_data
from simnet.training.loop import OnEpoch

_HOURS_FROM_SECONDS = 90 * 60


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
    check_is_ours(out)
    typed = without_retired_preset(out, typed)
    runs = plan_runs(grid, typed, out, earlier_settings(out, typed))
    if not (out / RUNS_FILE).exists():  # the command that began an ablation can always go on
        check_flags_matter(runs, typed.keys() - _in_config_file(config).keys(), grid)
    arms = list(dict.fromkeys(run.arm for run in runs))
    baseline = _find_arm(grid.baseline, arms, "--baseline") if grid.baseline else arms[0]
    names = _names_of(grid.name, arms)
    failed = run_ablation(runs, config, typed, on_epoch)

    planned = {(run.arm, run.seed) for run in runs}
    rows = [row for row in comparable_rows(out) if (row.arm, row.facts.seed) in planned]
    summaries = [] if grid.dry_run else summarise(rows, arms, baseline, names)
    if summaries:
        write_tables(out, summaries)
        write_plots(out, summaries)
        with atomic_write(out / "table.tex") as file:
            file.write(latex(summaries, grid.metrics).encode())
        say(f"\n{len(rows)} of {len(runs)} runs are in the tables and the plot in {out}")
    return summaries, failed


def as_result(summaries: Sequence[Summary]) -> dict[str, Any]:
    return {"rows": undefined_as_null(records(summaries, unscaled=True))}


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
    with FileLock(out / LOCK_FILE):
        configs = [each.from_scratch() for each in runs]
        attending = next((each for each in configs if each.model.wanted_grid), configs[0])
        if attending is not configs[0] and not attending.extraction.features:
            load_training_data(attending, precision)  # one pass gives the regions and the vectors
        data = load_training_data(configs[0], precision)
        scoring = claim_folder(runs, config, typed, data, precision)
        done = {(row.arm, row.facts.seed) for row in read_rows(out / RUNS_FILE)}
        own = [run for run in runs[grid.job :: grid.jobs] if (run.arm, run.seed) not in done]
        _say_plan(runs, own)
        if grid.dry_run:
            return []
        towers = (run.pretraining for run in own if run.pretraining)
        if first := next((each for each in towers if each.objective != "embedding"), None):
            pretrain.build_quadruples(first, data)
    del data

    failed, took = [], defaultdict[Arm, list[float]](list)
    for number, run in enumerate(own):
        left = _time_left(own[number:], took)
        say(f"\n== Run {number + 1} of {len(own)}: {run.arm}, seed {run.seed}{left} ==")
        began = time.monotonic()
        try:
            add_row(out / RUNS_FILE, _measure(run, scoring, grid.times, on_epoch))
            took[run.arm].append(time.monotonic() - began)
        except Exception as error:  # whatever ends one run must not end the night's others
            say(f"error: {run.arm}, seed {run.seed}, failed: {error}")
            failed.append(run)
    return failed


def _in_config_file(config: AblateConfig) -> Settings:
    """A file may hold a whole recipe, of which an ablation runs only some stages."""
    return read_config(config.config, type(config), upgrade.config_file) if config.config else {}


def _find_arm(typed: str, arms: Sequence[Arm], flag: str) -> Arm:
    for arm in arms:
        if str(arm).lower().split() == typed.lower().split():
            return arm
    rows = ", ".join(repr(str(arm)) for arm in arms)
    raise InputError(f"{flag} names {typed[:80]!r}, which is no row. The rows are {rows}.")


def _names_of(requests: Sequence[str], arms: Sequence[Arm]) -> dict[Arm, str]:
    """A row has = in it only with --vary, so the name is what follows the last one."""
    names = {}
    for request in requests:
        row, _, name = request.rpartition("=")
        if not (row and name.strip()):
            raise InputError(f'--name {request[:80]!r} must be ROW=NAME, as in "{arms[0]}=Ours".')
        names[_find_arm(row, arms, "--name")] = " ".join(name.split())
    if len({names.get(arm, str(arm)) for arm in arms}) < len(arms):
        raise InputError("--name gives two rows the same name. Choose another for one of them.")
    return names


def _say_plan(runs: Sequence[PlannedRun], own: Sequence[PlannedRun]) -> None:
    for arm in dict.fromkeys(run.arm for run in runs):
        seeds = ", ".join(str(run.seed) for run in own if run.arm == arm)
        say(f"  {arm}: " + (f"seeds {seeds}" if seeds else "nothing to do"))
    if own:
        say(f"{len(own)} of {len(runs)} runs to do here")


def _time_left(runs: Sequence[PlannedRun], took: Mapping[Arm, Sequence[float]]) -> str:
    """By this job's finished runs: those of the same arm if there are any, and otherwise all."""
    if not (every := [seconds for own in took.values() for seconds in own]):
        return ""
    seconds = sum(mean(took.get(run.arm) or every) for run in runs)
    if seconds > _HOURS_FROM_SECONDS:
        return f". About {seconds / 3600:.1f} h left"
    return f". About {max(1, round(seconds / 60))} min left"


def _measure(run: PlannedRun, scoring: Scoring, is_timed: bool, on_epoch: OnEpoch) -> Row:
    seconds = 0
    if run.pretraining:
        seconds = pretrain.run(run.pretraining, on_epoch)["seconds"]
    config = run.finetuning()
    result = finetune.run(config, on_epoch)

    settings = settings_of(config.source) | settings_of(config.extraction) | vars(config.runtime)
    settings |= {
        "model": (config.out,),
        "split": scoring.split,
        "tokens": scoring.tokens,
        "metrics": tuple(filter(scoring.suits, COLUMNS)),
        "bootstrap_samples": 1,
        "skip_damaged": False,
    }
    evaluation = score_model(resolve(EvaluateConfig, settings))
    entries = [{"image_id": image, "caption": text} for image, text in evaluation.captions.items()]
    write_json(config.out / CAPTIONS_FILE, entries)
    facts = Facts(
        run.seed,
        result["parameters"],
        seconds + result["seconds"] if is_timed else math.nan,
        result["best_epoch"],
        100 * (math.nan if result["CIDEr"] is None else result["CIDEr"]),
        **variety_facts(evaluation.traits),
    )
    return Row.of(run.arm, facts, evaluation.scores)
