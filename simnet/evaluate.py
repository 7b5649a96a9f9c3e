"""`simnet evaluate`: COCO's seven scores, with 95% intervals."""

import sys
from collections.abc import Sequence
from typing import Any

from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.evaluation import EvaluateConfig
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("evaluate", EvaluateConfig, arguments)
    result = run_stage(config)
    if config.json:
        return print_json(result)
    if config.per_image:
        show("image_id", *result["intervals"], "caption")
        for row in result["per_image"]:
            scores = (percent(row[name]) for name in result["intervals"])
            show(row["image_id"], *scores, " ".join(row["caption"].split()))
        show()
    _print_scores(result)
    if config.model:
        show()
        _print_traits(result)


def _print_scores(result: dict[str, Any]) -> None:
    count, baseline = result["images"], result.get("baseline")
    header = [f"{count:,} image{'s' * (count > 1)}", "Score", "95% interval"]
    rows = [header + ["Baseline", "Difference", "95% interval", "p"] * bool(baseline)]
    for name, interval in result["intervals"].items():
        rows.append([name, percent(result[name]), _interval(interval)])
        if baseline:
            value, interval, p = result["differences"][name].values()
            rows[-1] += [percent(baseline[name]), percent(value, "+"), _interval(interval)]
            rows[-1].append("" if p is None else f"{p:.2g}")
    print_table(rows)


def _print_traits(result: dict[str, Any]) -> None:
    rows = [
        ["Perplexity of the references", f"{result['perplexity']:.2f}"],
        ["Captions not in the training set, %", percent(result["novel_share"])],
        ["Distinct captions, %", percent(result["distinct_share"])],
        ["Unfinished captions, %", percent(result["unfinished_share"])],
        ['Captions that stop on a word such as "a"', f"{result['dangling_captions']:,}"],
        ["Words used", f"{result['words_used']:,}"],
    ]
    if seen := result["seen_in_training"]:
        rows.append(["LEAK: images that the model was trained on", f"{seen:,}"])
    print_table(rows)


def _interval(ends: Sequence[float | None]) -> str:
    return "" if ends[0] is None else " to ".join(map(percent, ends))


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
