"""`simnet check`: what was read from a data set, and all that is wrong with it."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from data_tools.datasets import SPLITS
from data_tools.datasets.findings import Findings, describe, enumerate_cases
from data_tools.datasets.loading import CASES_SHOWN, read_examples
from data_tools.errors import InputError
from data_tools.io.progress import say, warn
from data_tools.text.vocabulary import TextConfig
from simnet.cli import parse, print_json, run_command, show
from simnet.config.commands import CheckConfig
from simnet.stages.check import CheckReport, run, with_usual_tokens

_CASES_SHOWN = 20


def main(arguments: Sequence[str]) -> None:
    flags = parse("check", CheckConfig, arguments)
    if flags.dump and flags.json:
        raise InputError("--dump and --json are two kinds of output. Choose one.")
    if flags.dump:
        _dump(flags)
        return

    report = run(flags)
    summary = _summary(report)
    if flags.json:
        print_json(summary)
    else:
        for line in _lines_on_files(report.findings):
            show(line)
        _print_for_people(summary, report.text)
        for warning in describe(report.findings.warnings, _CASES_SHOWN):
            warn(warning)
    if report.findings.errors:
        raise InputError("\n".join(describe(report.findings.errors, _CASES_SHOWN)))


def _dump(config: CheckConfig) -> None:
    findings = Findings()
    examples = read_examples(config.source, findings, need_images=not config.captions_only)
    is_just_the_named_file = findings.read == [config.source.data] and findings.read[0].is_file()
    if findings.passed_over or not is_just_the_named_file:
        say("\n".join(_lines_on_files(findings)))
    for warning in describe(findings.warnings, CASES_SHOWN):
        warn(warning)
    if findings.errors:
        raise InputError("\n".join(describe(findings.errors, CASES_SHOWN)))
    tokenize = with_usual_tokens(config, examples).tokenize
    for example in examples:
        # Sorted as tokens, so that letter case and punctuation don't change the order.
        lines = sorted(" ".join(tokenize(text)) for text in example.captions)
        for line in lines:
            show(example.name, example.split, line)


def _summary(report: CheckReport) -> dict[str, Any]:
    examples = report.dataset.examples
    return {
        "images": len(examples),
        "captions": sum(len(example.captions) for example in examples),
        "splits": {split: len(report.dataset.split(split)) for split in SPLITS},
        "training_words": asdict(report.word_loss),
        "files_read": list(map(str, report.findings.read)),
        "files_passed_over": list(map(str, report.findings.passed_over)),
        "problems": [*describe(report.findings.errors), *describe(report.findings.warnings)],
    }


def _lines_on_files(findings: Findings) -> list[str]:
    def listed(paths: Sequence[Path]) -> str:
        names = [f"the text files in {path}" if path.is_dir() else str(path) for path in paths]
        return enumerate_cases(names, _CASES_SHOWN) or "nothing"

    return [f"Read        {listed(findings.read)}", f"Passed over {listed(findings.passed_over)}"]


def _print_for_people(summary: dict[str, Any], text: TextConfig) -> None:
    splits = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items())
    loss, unit = summary["training_words"], text.tokens
    show(f"Images      {summary['images']:,} ({splits})")
    show(f"Captions    {summary['captions']:,}")
    show(
        f"Vocabulary  {loss['vocabulary']:,} {unit}s; "
        f"{loss['share_unknown']:.1%} of the training {unit}s are too rare for it"
    )
    show(
        f"Length      {text.max_length} {unit}s at most; "
        f"{loss['share_cut']:.1%} of the training {unit}s are cut off"
    )
    show(f"Problems    {len(summary['problems']) or 'none'}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
