"""`simnet report`: one HTML page about some runs."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, run_command, show
from simnet.config.evaluation import ReportConfig
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("report", ReportConfig, arguments)
    run_stage(config)
    show(f"The report is in {config.out}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
