"""`simnet ablate`: compare layouts and other settings over several seeds."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, print_json, print_table, run_command, show
from simnet.config.ablation import AblateConfig


def main(arguments: Sequence[str]) -> None:
    config = parse("ablate", AblateConfig, arguments)
    from simnet.reports.comparison import tables  # these take seconds, which --help must not
    from simnet.stages import ablate

    summaries, failed = ablate.compare(config)
    if config.json:
        print_json(ablate.as_result(summaries))
    elif summaries:
        for number, table in enumerate(tables(summaries)):
            if number:
                show()
            print_table(table)
    ablate.check_finished(failed)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
