"""An ablation's table for one column of a two-column paper."""

import math
from collections.abc import Sequence

from data_tools.metrics.display import decimals
from data_tools.metrics.registry import REGISTRY
from simnet.config.ablation import HEADERS
from simnet.reports.comparison import Summary, present

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": "$<$", ">": "$>$", "|": "$|$"} | {c: f"\\{c}" for c in "&%$#_{}"}
_MOST_WITH_DEVIATIONS = 4  # columns; more would not fit


def latex(summaries: Sequence[Summary], metrics: Sequence[str]) -> str:
    """A metric that no row has gets no column."""
    metrics = present(summaries, metrics) or ["CIDEr"]
    header = ["Model", *(HEADERS[name] for name in metrics)]
    columns = [_column(summaries, name, len(metrics)) for name in metrics]
    rows = zip(map(_label, summaries), *columns, strict=True)
    seeds = "/".join(map(str, sorted({each.seeds for each in summaries})))
    note = "One seed." if seeds == "1" else f"Mean of {seeds} seeds."
    if any("dagger" in cell for column in columns for cell in column):
        baseline = 1 + next(n for n, each in enumerate(summaries) if not each.gaps)
        note += rf" $^\dagger$Differs from row {baseline} ($p<0.05$)."
    notes = [note]
    if "chair_s" in metrics or "chair_i" in metrics:
        notes.append("CHAIR is an upper bound, from references alone.")
    gap = 2 if len(metrics) <= _MOST_WITH_DEVIATIONS else 0.5
    lines = [
        r"% This needs \usepackage{booktabs}. Scores are x 100, with their deviation over seeds.",
        rf"{{\footnotesize\setlength{{\tabcolsep}}{{{gap}pt}}%",
        r"\renewcommand{\arraystretch}{1.15}%",
        rf"\begin{{tabular}}{{@{{}}l{'r' * len(metrics)}@{{}}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        " \\\\\n".join(
            rf"\multicolumn{{{len(header)}}}{{@{{}}l@{{}}}}{{{each}}}" for each in notes
        ),
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _label(summary: Summary) -> str:
    """Unless the row was given a name, each varied setting has a line of its own."""
    arm, escapes = summary.arm, str.maketrans(_ESCAPES)
    if summary.name != str(arm):
        # The group keeps a leading [ or * from being read as part of the line break before it.
        return f"{{{summary.name.translate(escapes)}}}"
    first, *others = (
        line.translate(escapes) for line in (f"{arm.layers} {arm.start}", *arm.variant.split())
    )
    lines = r" \\ \scriptsize ".join([first, *others])
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{lines}\end{{tabular}}" if others else first


def _column(summaries: Sequence[Summary], metric: str, columns: int) -> list[str]:
    digits = decimals(metric)
    figures = [each.mean_and_deviation(metric) for each in summaries]
    means = [round(mean, digits) for mean, _ in figures if not math.isnan(mean)]
    best = min(means) if metric in REGISTRY[metric].lower_is_better else max(means)
    cells = []
    for each, (mean, deviation) in zip(summaries, figures, strict=True):
        cell = "--" if math.isnan(mean) else f"{mean:.{digits}f}"
        if round(mean, digits) == best and metric != "mean_length":  # no length is the best
            cell = rf"\textbf{{{cell}}}"
        differs = each.gap(metric).verdict in ("better", "worse")
        mark = r"^\dagger" if differs else r"^{\phantom{\dagger}}"
        if columns <= _MOST_WITH_DEVIATIONS and not math.isnan(deviation):
            mark += rf"_{{\pm{deviation:.{digits}f}}}"
        cells.append(f"{cell}${mark}$")
    return cells
