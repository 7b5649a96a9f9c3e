"""`simnet finetune`: train the decoder as a captioner."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simnet.cli import percent, print_json, print_table, run_command, typed_settings
from simnet.config.commands import PSI_METRICS, FinetuneConfig
from simnet.runtime import is_first_process
from simnet.saved.resolve import resolve


def main(arguments: Sequence[str]) -> None:
    config = resolve(FinetuneConfig, typed_settings("finetune", FinetuneConfig(), arguments))
    from simnet.stages.finetune import run  # JAX takes seconds, which --help must not

    result = run(config)
    if not is_first_process():
        return
    if config.json:
        print_json(result)
    else:
        print_result(result, config.out)


def print_result(result: dict[str, Any], out: Path) -> None:
    print_table([["Validation", "Score"], *([name, percent(result[name])] for name in PSI_METRICS)])
    print()
    for sample in result["samples"]:
        print(f"{sample['image']}\t{sample['caption']}")
    print(f"\nThe model of epoch {result['best_epoch']} is in {out}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
