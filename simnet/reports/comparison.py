"""An ablation's arms side by side: as terminal cells, CSV, Markdown and a plot."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from data_tools.io.storage import atomic_write
from data_tools.io.text_files import read_text, write_table
from data_tools.metrics import METRICS
from data_tools.metrics.across_seeds import Gap, Runs, gap
from data_tools.metrics.run_table import Arm, Row, runs_of


@dataclass(frozen=True)
class Summary:
    arm: Arm
    parameters: int
    seconds: float
    runs: dict[str, Runs]
    gaps: dict[str, Gap] | None
    """From the baseline. None for the baseline itself."""

    def mean_and_deviation(self, metric: str) -> tuple[float, float]:
        scores = self.runs[metric].scores
        return float(scores.mean()), float(scores.std(ddof=1)) if len(scores) > 1 else math.nan

    def as_record(self) -> dict[str, Any]:
        record = {**vars(self.arm), "seeds": len(self.runs["CIDEr"].scores)}
        record |= {"parameters": self.parameters, "seconds": self.seconds}
        for name in METRICS:
            found = self.gaps[name] if self.gaps else Gap(math.nan, math.nan, math.nan)
            values = (*self.mean_and_deviation(name), found.value, found.low, found.high)
            keys = (name + end for end in ("", "_sd", "_difference", "_low", "_high"))
            record |= dict(zip(keys, values, strict=True))
        return record | {"verdict": self.gaps["CIDEr"].verdict if self.gaps else "baseline"}


def summarise(rows: Sequence[Row], arms: Sequence[Arm], baseline: Arm) -> list[Summary]:
    """The arms that have rows. Until the baseline has one, the first of them stands in."""
    found = {arm: own for arm in arms if (own := [r.facts for r in rows if r.arm == arm])}
    runs = {arm: {name: runs_of(rows, arm, name) for name in METRICS} for arm in found}
    base = baseline if baseline in found else next(iter(found), None)
    return [
        Summary(
            arm,
            facts[0].parameters,
            float(np.mean([each.seconds for each in facts])),
            runs[arm],
            None
            if base in (arm, None)
            else {name: gap([runs[arm][name]], [runs[base][name]]) for name in METRICS},
        )
        for arm, facts in found.items()
    ]


def cells(summaries: Sequence[Summary]) -> list[list[str]]:
    """The header, and a row for each arm."""
    timed = not all(math.isnan(each.seconds) for each in summaries)
    header = ["Model", "Seeds", "Parameters", *["Minutes"] * timed, *METRICS]
    table = [[*header, "CIDEr difference (95% interval)", "Verdict"]]
    for each in summaries:
        record = each.as_record()
        row = [str(each.arm), str(record["seeds"]), f"{each.parameters / 1e6:.2f} M"]
        row += [f"{each.seconds / 60:.1f}"] * timed
        row += [
            "{:.1f} ± {:.1f}".format(*each.mean_and_deviation(name)).removesuffix(" ± nan")
            for name in METRICS
        ]
        table.append([*row, spell_gap(each.gaps["CIDEr"]) if each.gaps else "", record["verdict"]])
    return table


def spell_gap(found: Gap) -> str:
    interval = "" if math.isnan(found.low) else f" ({found.low:+.1f} to {found.high:+.1f})"
    return f"{found.value:+.1f}{interval}"


def write_tables(out: Path, summaries: Sequence[Summary]) -> None:
    records = [each.as_record() for each in summaries]
    values = [[_rounded(value) for value in record.values()] for record in records]
    write_table(out / "table.csv", [list(records[0]), *values])
    with atomic_write(out / "table.md") as file:
        file.write(markdown(cells(summaries)).encode())


def listed_arms(out: Path, rows: Sequence[Row]) -> tuple[list[Arm], Arm]:
    """The arms in the order of table.csv, if that is there, and the baseline."""
    path, arms = out / "table.csv", {str(row.arm): row.arm for row in rows}
    records = csv.DictReader(io.StringIO(read_text(path))) if path.exists() else ()
    verdicts = {
        arms[name]: record.get("verdict")
        for record in records
        if (name := "{layers} {start} {variant}".format_map(defaultdict(str, record)).strip())
        in arms
    } or dict.fromkeys(arms.values())
    return list(verdicts), max(verdicts, key=lambda arm: verdicts[arm] == "baseline")


def markdown(table: Sequence[Sequence[str]]) -> str:
    header, *rows = (
        [re.sub(r"[\\|*`<\[]|(?<!\w)_", r"\\\g<0>", cell) for cell in row] for row in table
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _rounded(value: Any) -> Any:
    return ("" if math.isnan(value) else round(value, 2)) if isinstance(value, float) else value


# Okabe and Ito's, which stay apart for the colour-blind.
_COLOURS = {"scratch": "#0072B2", "pretrained": "#D55E00", "shuffled": "#777777"}


def write_plots(out: Path, summaries: Sequence[Summary]) -> None:
    figure = plot(summaries)
    with atomic_write(out / "plot.png") as file:
        figure.savefig(file, format="png", dpi=120)
    # Publishers refuse the Type 3 fonts that are the default. Without a date, the bytes repeat.
    with atomic_write(out / "plot.pdf") as file, rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def plot(summaries: Sequence[Summary]) -> Figure:
    figure = Figure(figsize=(9, 1.3 + 0.32 * min(len(summaries), 200)), layout="constrained")
    scores, gaps = figure.subplots(1, 2, sharey=True)
    for place, each in enumerate(summaries):
        colour, values = _COLOURS[each.arm.start], each.runs["CIDEr"].scores
        scores.plot(values, [place] * len(values), "o", color=colour, alpha=0.45, markeredgewidth=0)
        scores.plot(values.mean(), place, "|", color=colour, markersize=15, markeredgewidth=2)
        if each.gaps:
            found = each.gaps["CIDEr"]
            gaps.errorbar(found.value, place, xerr=found.high - found.value, fmt="o", color=colour)
        else:
            gaps.set_xlabel(f"Difference from {each.arm}, with 95% interval", parse_math=False)

    labels = [str(each.arm) for each in summaries]
    scores.set_yticks(range(len(labels)), labels, parse_math=False)
    scores.set(xlabel="CIDEr of each seed, and their mean", ylim=(len(labels) - 0.5, -0.5))
    gaps.axvline(0, color="black", linewidth=0.8)
    for axes in (scores, gaps):
        axes.grid(axis="y", color="#eeeeee")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
