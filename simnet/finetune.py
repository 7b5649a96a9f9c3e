"""`simnet finetune`: train the decoder as a captioner."""

import shlex
import sys
from collections.abc import Sequence

from data_tools.quadruples.files import PSI_METRICS
from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.commands import FinetuneConfig
from simnet.config.settings import flag
from simnet.hosts import is_first_process
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("finetune", FinetuneConfig, arguments)
    result = run_stage(config)
    if not is_first_process():
        return
    if config.json:
        return print_json(result)
    from data_tools.metrics.display import spell  # it loads the metrics, which --help must not

    columns = {"Score": result}
    if "unhelped" in result:
        columns = {"Decoder alone": result["unhelped"], "Chosen search": result}
    if "before" in result:
        columns = {"Before": result["before"], "After": result["after"]}
    compared = config.selection_metric if config.selection_metric in result else "CIDEr"
    metrics = [n for n in dict.fromkeys([*PSI_METRICS, compared]) if result[n] is not None]
    rows = ([name, *(spell(name, each[name]) for each in columns.values())] for name in metrics)
    print_table([["Validation", *columns], *rows])
    show()
    for sample in result["samples"]:
        show(sample["image"], sample["caption"])
    show()
    if search := result.get("search"):
        chosen = " ".join(f"{flag(name)} {value:g}" for name, value in search.items())
        show(f"The validation images chose this search: {chosen}")
    if gain := result.get("difference"):
        low, high = (percent(end, "+") for end in gain["interval"])
        interval = f" (95% interval: {low} to {high})" if gain["interval"][0] is not None else ""
        change = percent(gain["value"], "+")
        show(f"Adapting changed {compared} by {change}{interval}.")
    if result.get("adapted", True):
        show(f"The model of epoch {result['best_epoch']} is in {config.out}")
        show(f"Next: simnet evaluate --model {shlex.quote(str(config.out))}")
    else:
        show(
            f"That is no clear gain, so {config.out} holds the starting model. "
            f"The adapted one is in {config.out / 'adapted'}"
        )


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
