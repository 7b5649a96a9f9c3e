"""`simnet report`: one HTML page about some runs."""

import sys
from collections.abc import Sequence

from data_tools.errors import InputError, check_range
from simnet.cli import parse, run_command, typed_settings
from simnet.config.commands import ReportConfig
from simnet.config.settings import settings_of


def main(arguments: Sequence[str]) -> None:
    flags = parse("report", ReportConfig(), arguments)
    check_range("--gallery", flags.gallery, 1, 20_000)
    if not flags.runs:
        raise InputError("Name one or more folders that pretrain or finetune wrote.")
    if flags.out.is_dir():
        raise InputError(f"--out {flags.out} is a folder. Name a file, such as report.html.")
    data_flags = settings_of(flags.source) | settings_of(flags.extraction)
    typed = typed_settings("report", ReportConfig(), arguments)
    from simnet.stages.report import run  # JAX takes seconds, which --help must not

    data = {name: value for name, value in typed.items() if name in data_flags}
    run(flags.runs, flags.out, flags.split, flags.gallery, data)
    print(f"The report is in {flags.out}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
