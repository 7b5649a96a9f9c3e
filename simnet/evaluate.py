"""`simnet evaluate`: COCO's seven scores and what the captions get wrong, with 95% intervals."""

import sys
from collections.abc import Sequence
from typing import Any

from data_tools.metrics.display import MAIN_MEASURES, MEASURE_TITLES, spell, spell_count, title
from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.evaluation import EvaluateConfig
from simnet.reports.notes import model_notes
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("evaluate", EvaluateConfig, arguments)
    result = run_stage(config)
    if config.json:
        return print_json(result)
    names = _shown_metrics(result, config)
    if config.per_image:
        _print_images(result["per_image"], names)
        show()
    _print_scores(result, names)
    if config.model:
        show()
        _print_model_traits(result)
    if notes := _notes(result):
        show()
        for note in notes:
            show(note)


def _shown_metrics(result: dict[str, Any], config: EvaluateConfig) -> list[str]:
    """The scores, and then the main measures of errors or those that were asked for."""
    computed = [n for n in result["intervals"] if n != "METEOR" or result[n] is not None]
    measures = config.scoring.metrics or MAIN_MEASURES
    scores = [name for name in computed if name not in MEASURE_TITLES]
    return scores + [name for name in computed if name in MEASURE_TITLES and name in measures]


def _print_images(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
    names = [name for name in names if name in rows[0]]
    show("image_id", *names, "caption")
    for row in rows:
        scores = (spell(name, row[name]) for name in names)
        show(row["image_id"], *scores, " ".join(row["caption"].split()))


def _print_scores(result: dict[str, Any], names: Sequence[str]) -> None:
    baseline, has_labels = result.get("baseline"), result.get("chair_truth") == "labels"
    count = spell_count(result["images"], result["images_available"], result["split"])
    rows = [[count, "Score", "95% interval"]]
    if baseline:
        rows[0] += ["Baseline", "Difference", "95% interval", "p"]
    for name in names:
        row = [title(name, has_labels), spell(name, result[name])]
        row.append(_interval(name, result["intervals"][name]))
        if baseline:
            value, interval, p = result["differences"][name].values()
            row += [spell(name, baseline[name]), spell(name, value, "+"), _interval(name, interval)]
            row.append("" if p is None else f"{p:.2g}")
        rows.append(row)
    print_table(rows)


def _print_model_traits(result: dict[str, Any]) -> None:
    print_table(
        [
            ["Perplexity of the references", f"{result['perplexity']:.2f}"],
            ["Captions not in the training set, %", percent(result["novel_share"])],
            ["Distinct captions, %", percent(result["distinct_share"])],
            ["Unfinished captions, %", percent(result["unfinished_share"])],
        ]
    )


def _notes(result: dict[str, Any]) -> list[str]:
    notes = model_notes(result)
    if missing := result.get("missing_from_baseline"):
        notes.append(f"Images that the baseline has no caption for were left out: {missing:,}.")
    if result["tokens"] == "character":
        notes.append("The scores are on characters, not words.")
    if "METEOR" in result and result["METEOR"] is None:
        notes.append("METEOR, CHAIR and gender errors are left out: they need English words.")
    for common in result["commonest_captions"][:1]:
        text = " ".join(common["caption"].split())
        notes.append(f'The commonest caption is "{text}", for {common["images"]:,} images.')
    return notes


def _interval(name: str, ends: Sequence[float | None]) -> str:
    return "" if ends[0] is None else " to ".join(spell(name, end) for end in ends)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
