"""`simnet evaluate`: COCO's seven scores, with 95% intervals."""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from data_tools.errors import InputError
from simnet.cli import parse, percent, print_json, print_table, run_command
from simnet.config.commands import EvaluateConfig

if TYPE_CHECKING:
    from simnet.stages.evaluate import Evaluation


def main(arguments: Sequence[str]) -> None:
    flags = parse("evaluate", EvaluateConfig(), arguments)
    if flags.model and (flags.results or flags.references):
        raise InputError("--model is scored on --data, and --results on --references. Choose one.")
    if flags.model:
        from simnet.stages import evaluate_model  # a results file is scored without JAX

        evaluation = evaluate_model.run(flags)
    else:
        from simnet.stages.evaluate import run

        evaluation = run(flags)
    if flags.json:
        print_json(_document(evaluation, flags.per_image))
        return
    if flags.per_image:
        _print_images(evaluation)
    _print_summary(evaluation)


def _document(evaluation: "Evaluation", per_image: bool) -> dict[str, Any]:
    document: dict[str, Any] = {
        **evaluation.scores.corpus,
        "images": len(evaluation.captions),
        "intervals": evaluation.intervals,
        **evaluation.traits,
    }
    if evaluation.baseline and evaluation.differences:
        document["baseline"] = evaluation.baseline.corpus
        document["differences"] = {name: asdict(d) for name, d in evaluation.differences.items()}
    if per_image:
        scores = evaluation.scores.per_image()
        document["per_image"] = [
            {"image_id": image, "caption": caption, **scores[image]}
            for image, caption in evaluation.captions.items()
        ]
    return document


def _print_images(evaluation: "Evaluation") -> None:
    scores = evaluation.scores.per_image()
    print("image_id", *evaluation.scores.corpus, "caption", sep="\t")
    for image, caption in evaluation.captions.items():
        print(image, *map(percent, scores[image].values()), " ".join(caption.split()), sep="\t")
    print()


def _print_summary(evaluation: "Evaluation") -> None:
    count = len(evaluation.captions)
    header = [f"{count:,} image{'s' * (count > 1)}", "Score", "95% interval"]
    rows = [header + ["Baseline", "Difference", "95% interval", "p"] * bool(evaluation.baseline)]
    for name, value in evaluation.scores.corpus.items():
        row = [name, percent(value), _interval(evaluation.intervals[name])]
        if evaluation.baseline and evaluation.differences:
            difference = evaluation.differences[name]
            row += [percent(evaluation.baseline.corpus[name]), percent(difference.value, "+")]
            row += [_interval(difference.interval), _p_value(difference.p_value)]
        rows.append(row)
    print_table(rows)
    if traits := evaluation.traits:
        print()
        print_table(
            [
                ["Perplexity of the references", f"{traits['perplexity']:.2f}"],
                ["Captions not in the training set, %", percent(traits["novel_share"])],
                ["Distinct captions, %", percent(traits["distinct_share"])],
                ["Unfinished captions, %", percent(traits["unfinished_share"])],
                ["Words used", f"{traits['words_used']:,}"],
            ]
        )


def _p_value(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2g}"


def _interval(ends: tuple[float, float]) -> str:
    return "" if math.isnan(ends[0]) else " to ".join(map(percent, ends))


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
