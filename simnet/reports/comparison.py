"""An ablation's arms side by side: as terminal cells, CSV, Markdown and a plot."""

import csv
import io
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from data_tools.io.storage import atomic_write
from data_tools.io.text_files import read_text, write_table
from data_tools.metrics import METRICS, display
from data_tools.metrics.across_seeds import Gap, Runs, gap
from data_tools.metrics.run_table import COLUMNS, Arm, Row, runs_of

_STATISTICS = ("", "_sd", "_difference", "_low", "_high")
_NO_GAP = Gap(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Summary:
    arm: Arm
    name: str
    """The user's name for the arm, or else its own."""
    parameters: int
    seconds: float
    runs: dict[str, Runs]
    """For the metrics that all of its seeds have."""
    gaps: dict[str, Gap] | None
    """From the baseline, for the metrics that both have. None for the baseline itself."""

    @property
    def seeds(self) -> int:
        return len(self.runs["CIDEr"].scores)

    @property
    def verdict(self) -> str:
        return self.gaps["CIDEr"].verdict if self.gaps else "baseline"

    def mean_and_deviation(self, metric: str) -> tuple[float, float]:
        """NaN for a metric that it lacks, and for the deviation of one seed."""
        if metric not in self.runs:
            return math.nan, math.nan
        scores = self.runs[metric].scores
        return float(scores.mean()), float(scores.std(ddof=1)) if len(scores) > 1 else math.nan

    def gap(self, metric: str) -> Gap:
        return (self.gaps or {}).get(metric, _NO_GAP)


def summarise(
    rows: Sequence[Row], arms: Sequence[Arm], baseline: Arm, names: Mapping[Arm, str] | None = None
) -> list[Summary]:
    """The arms that have rows. Until the baseline has one, the first of them stands in."""
    found = {arm: own for arm in arms if (own := [row for row in rows if row.arm == arm])}
    runs = {
        arm: {
            metric: runs_of(own, arm, metric)
            for metric in COLUMNS
            if all(metric in row.scores for row in own)
        }
        for arm, own in found.items()
    }
    if baseline not in found:
        baseline = next(iter(found), baseline)
    summaries = []
    for arm, own in found.items():
        gaps = None
        if arm != baseline:
            shared = (metric for metric in runs[arm] if metric in runs[baseline])
            gaps = {metric: gap([runs[arm][metric]], [runs[baseline][metric]]) for metric in shared}
        name = (names or {}).get(arm, str(arm))
        seconds = float(np.mean([row.facts.seconds for row in own]))
        summaries.append(Summary(arm, name, own[0].facts.parameters, seconds, runs[arm], gaps))
    return summaries


def present(summaries: Sequence[Summary], metrics: Sequence[str]) -> list[str]:
    """Those of the metrics that some arm has."""
    return [metric for metric in metrics if any(metric in each.runs for each in summaries)]


def records(summaries: Sequence[Summary], unscaled: bool = False) -> list[dict[str, Any]]:
    """The rows of table.csv. COCO's seven always have their columns."""
    measures = present(summaries, list(display.MEASURE_TITLES))
    found = []
    for each in summaries:
        record = {**vars(each.arm), "seeds": each.seeds}
        record |= {"parameters": each.parameters, "seconds": each.seconds}
        record |= _statistics(each, METRICS, unscaled)
        record |= {"verdict": each.verdict, "name": each.name}
        found.append(record | _statistics(each, measures, unscaled))
    return found


def _statistics(summary: Summary, metrics: Sequence[str], unscaled: bool) -> dict[str, float]:
    statistics = {}
    for metric in metrics:
        found, scale = summary.gap(metric), display.scale(metric) if unscaled else 1
        values = (*summary.mean_and_deviation(metric), found.value, found.low, found.high)
        for ending, value in zip(_STATISTICS, values, strict=True):
            statistics[metric + ending] = value / scale
    return statistics


def tables(summaries: Sequence[Summary]) -> list[list[list[str]]]:
    """The table of scores and, if any arm has them, that of the main measures of errors."""
    if not (measures := present(summaries, display.MAIN_MEASURES)):
        return [cells(summaries)]
    rows = [[each.name, *(_spell_mean(each, name) for name in measures)] for each in summaries]
    return [cells(summaries), [["Model", *map(display.title, measures)], *rows]]


def cells(summaries: Sequence[Summary]) -> list[list[str]]:
    """The table of scores: the header, and a row for each arm."""
    timed = not all(math.isnan(each.seconds) for each in summaries)
    metrics = present(summaries, METRICS)
    header = ["Model", "Seeds", "Parameters", *["Minutes"] * timed, *metrics]
    table = [[*header, "CIDEr difference (95% interval)", "Verdict"]]
    for each in summaries:
        row = [each.name, str(each.seeds), f"{each.parameters / 1e6:.2f} M"]
        row += [f"{each.seconds / 60:.1f}"] * timed
        row += [_spell_mean(each, metric) for metric in metrics]
        table.append([*row, spell_gap(each.gaps["CIDEr"]) if each.gaps else "", each.verdict])
    return table


def _spell_mean(summary: Summary, metric: str) -> str:
    figures = (value for value in summary.mean_and_deviation(metric) if not math.isnan(value))
    return " ± ".join(f"{value:.{display.decimals(metric)}f}" for value in figures)


def spell_gap(found: Gap) -> str:
    interval = "" if math.isnan(found.low) else f" ({found.low:+.1f} to {found.high:+.1f})"
    return f"{found.value:+.1f}{interval}"


def write_tables(out: Path, summaries: Sequence[Summary]) -> None:
    rows = records(summaries)
    values = [[_rounded(value) for value in row.values()] for row in rows]
    write_table(out / "table.csv", [list(rows[0]), *values])
    with atomic_write(out / "table.md") as file:
        file.write("\n".join(map(markdown, tables(summaries))).encode())


def listed_arms(out: Path, rows: Sequence[Row]) -> tuple[list[Arm], Arm, dict[Arm, str]]:
    """The arms in the order of table.csv, if that is there, the baseline, and the arms' names."""
    path, arms = out / "table.csv", {str(row.arm): row.arm for row in rows}
    listed: dict[Arm, dict[str, str]] = {}
    for record in csv.DictReader(io.StringIO(read_text(path))) if path.exists() else ():
        spelled = "{layers} {start} {variant}".format_map(defaultdict(str, record)).strip()
        if spelled in arms:
            listed[arms[spelled]] = record
    listed = listed or {arm: {} for arm in arms.values()}
    baseline = max(listed, key=lambda arm: listed[arm].get("verdict") == "baseline")
    # An apostrophe keeps a spreadsheet from running a name such as "+ guidance".
    names = {
        arm: each["name"].removeprefix("'") for arm, each in listed.items() if each.get("name")
    }
    return list(listed), baseline, names


def markdown(table: Sequence[Sequence[str]]) -> str:
    header, *rows = (
        [re.sub(r"[\\|*`<\[]|(?<!\w)_", r"\\\g<0>", cell) for cell in row] for row in table
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _rounded(value: Any) -> Any:
    return ("" if math.isnan(value) else round(value, 2)) if isinstance(value, float) else value


# Okabe and Ito's, which stay apart for the colour-blind.
_COLOURS = {"scratch": "#0072B2", "pretrained": "#D55E00", "shuffled": "#777777"}
_LABEL_CHARACTERS, _MOST_SPACED_ROWS = 28, 200


def write_plots(out: Path, summaries: Sequence[Summary]) -> None:
    figure = plot(summaries)
    with atomic_write(out / "plot.png") as file:
        figure.savefig(file, format="png", dpi=120)
    # Publishers refuse the Type 3 fonts that are the default. Without a date, the bytes repeat.
    with atomic_write(out / "plot.pdf") as file, rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def plot(summaries: Sequence[Summary]) -> Figure:
    labels = [textwrap.fill(each.name, _LABEL_CHARACTERS) for each in summaries]
    lines = max(label.count("\n") + 1 for label in labels)
    row_inches = 0.15 + 0.17 * lines
    height = 1.3 + 0.17 * lines + row_inches * min(len(summaries), _MOST_SPACED_ROWS)
    figure = Figure(figsize=(9, height), layout="constrained")
    scores, gaps = figure.subplots(1, 2, sharey=True)
    for place, each in enumerate(summaries):
        colour, values = _COLOURS[each.arm.start], each.runs["CIDEr"].scores
        scores.plot(values, [place] * len(values), "o", color=colour, alpha=0.45, markeredgewidth=0)
        scores.plot(values.mean(), place, "|", color=colour, markersize=15, markeredgewidth=2)
        if each.gaps:
            found = each.gaps["CIDEr"]
            gaps.errorbar(found.value, place, xerr=found.high - found.value, fmt="o", color=colour)
        else:
            label = f"Difference, with 95% interval, from\n{labels[place]}"
            gaps.set_xlabel(label, parse_math=False)

    scores.set_yticks(range(len(labels)), labels, parse_math=False)
    scores.set(xlabel="CIDEr of each seed, and their mean", ylim=(len(labels) - 0.5, -0.5))
    gaps.axvline(0, color="black", linewidth=0.8)
    for axes in (scores, gaps):
        axes.grid(axis="y", color="#eeeeee")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
