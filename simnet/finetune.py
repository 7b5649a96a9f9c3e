"""`simnet finetune`: train the decoder as a captioner."""

import sys
from collections.abc import Sequence

from data_tools.quadruples.files import PSI_METRICS
from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.commands import FinetuneConfig
from simnet.runtime import is_first_process
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("finetune", FinetuneConfig, arguments)
    result = run_stage(config)
    if not is_first_process():
        return
    if config.json:
        return print_json(result)
    metrics = dict.fromkeys([*PSI_METRICS, config.selection_metric])
    print_table([["Validation", "Score"], *([name, percent(result[name])] for name in metrics)])
    show()
    for sample in result["samples"]:
        show(sample["image"], sample["caption"])
    show()
    show(f"The model of epoch {result['best_epoch']} is in {config.out}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
