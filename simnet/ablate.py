"""`simnet ablate`: compare layouts and other settings over several seeds."""

import sys
from collections.abc import Sequence
from typing import Any

from data_tools.errors import InputError
from data_tools.io.progress import say
from simnet.cli import print_json, print_table, run_command, typed_settings
from simnet.config.ablation import AblateConfig, Grid
from simnet.config.settings import flag, settings_of

_DEFAULTS = AblateConfig()
# Runs are compared on the same images, and the grid has flags of its own for the rest.
_FIXED = {"data", "split_seed", "seed", "out", "json", "init", "from_scratch", *vars(Grid())}
_SWITCH = {"true": True, "on": True, "false": False, "off": False}


def main(arguments: Sequence[str]) -> None:
    typed = typed_settings("ablate", _DEFAULTS, arguments)
    grid = Grid(**{name: typed.pop(name) for name in vars(Grid()) if name in typed})
    out, as_json = typed.pop("out", _DEFAULTS.out), typed.pop("json", False)
    # These take seconds, which --help must not.
    from data_tools.metrics import METRICS
    from data_tools.metrics.run_table import read_rows
    from simnet.reports import comparison
    from simnet.stages import ablate, ablation_plan

    runs = ablation_plan.plan_runs(grid, typed, _varied(grid.vary), out)
    arms = {str(run.arm).lower(): run.arm for run in runs}
    baseline = arms.get(" ".join((grid.baseline or str(runs[0].arm)).lower().split()))
    if baseline is None:
        names = ", ".join(repr(str(arm)) for arm in arms.values())
        raise InputError(f"--baseline must be one of {names}.")
    failed = ablate.run_ablation(runs, grid, typed, out)

    planned = {(run.arm, run.seed) for run in runs}
    rows = [r for r in read_rows(out / ablate.RUNS_FILE) if (r.arm, r.facts.seed) in planned]
    summaries = [] if grid.dry_run else comparison.summarise(rows, list(arms.values()), baseline)
    if summaries:
        comparison.write_tables(out, summaries)
        comparison.write_plot(out / "plot.png", summaries)
        say(f"\n{len(rows)} of {len(runs)} runs are in the tables and the plot in {out}")
    if as_json:
        records = [each.as_record() for each in summaries]
        print_json({"rows": [_unscaled(record, METRICS) for record in records]})
    elif summaries:
        print_table(comparison.cells(summaries))
    if failed:
        names = "; ".join(f"{run.arm}, seed {run.seed}" for run in failed)
        raise InputError(
            f"These runs failed, as said above: {names}. The same command retries them."
        )


def _varied(requests: Sequence[str]) -> dict[str, dict[str, Any]]:
    varied: dict[str, dict[str, Any]] = {}
    for request in requests:
        name, _, values = request.partition("=")
        name = name.strip(" -").replace("-", "_")
        texts = [text.strip() for text in values.split(",") if text.strip()]
        if name in _FIXED or name not in settings_of(_DEFAULTS) or not texts:
            raise InputError(
                f"--vary {request[:80]} must be NAME=a,b with a flag of pretrain or finetune, as "
                "in --vary cell=lstm,gru. Layouts, seeds, the data and its splits can't be varied."
            )
        varied.setdefault(name, {}).update({text: _value(name, text) for text in texts})
    return dict(sorted(varied.items()))


def _value(name: str, text: str) -> Any:
    """As if it had been typed after its own flag. A + joins the items of a list."""
    default = settings_of(_DEFAULTS)[name]
    if isinstance(default, bool):
        if text.lower() not in _SWITCH:
            raise InputError(f"--vary {name} takes true and false, not {text[:40]!r}.")
        return _SWITCH[text.lower()]
    words = text.split("+") if isinstance(default, tuple) else [text]
    return typed_settings("ablate --vary", _DEFAULTS, [flag(name), *words])[name]


def _unscaled(record: dict[str, Any], scores: tuple[str, ...]) -> dict[str, Any]:
    return {key: v / 100 if key.startswith(scores) else v for key, v in record.items()}


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
