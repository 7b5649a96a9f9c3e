"""`simnet vqa`: answer questions about images with stacked attention.

The stages are imported late, since JAX takes seconds and --help must not.
"""

from collections.abc import Sequence

from data_tools.errors import InputError
from simnet.cli import parse, percent, print_json, print_table, show, show_lines
from simnet.vqa.config import AskConfig, VqaEvaluateConfig, VqaTrainConfig

_USAGE = """\
usage: simnet vqa {train,evaluate,ask} [-h]

Answer questions about images with stacked attention.

  train      Train a model on DAQUAR, COCO-QA, VQA or the built-in scenes.
  evaluate   Score a model's answers.
  ask        Answer a question about an image, and draw where the model looked."""


def main(arguments: Sequence[str]) -> None:
    match list(arguments):
        case ["train", *flags]:
            _train(parse("vqa train", VqaTrainConfig, flags))
        case ["evaluate", *flags]:
            _evaluate(parse("vqa evaluate", VqaEvaluateConfig, flags))
        case ["ask", *flags]:
            _ask(parse("vqa ask", AskConfig, flags))
        case ["-h" | "--help", *_]:
            show_lines(_USAGE)
        case _:
            raise InputError("vqa needs train, evaluate or ask as its first word. See --help.")


def _train(config: VqaTrainConfig) -> None:
    from simnet.vqa.train import run

    result = run(config)
    if config.json:
        print_json(result)
    else:
        show(f"Validation accuracy {percent(result['accuracy'])}")
        show(f"The model of epoch {result['best_epoch']} is in {config.out}")


def _evaluate(config: VqaEvaluateConfig) -> None:
    from simnet.vqa import evaluate

    result = evaluate.run(config)
    asked = f"{result['questions']:,} {config.split} questions"
    if config.json:
        print_json(result)
    elif intervals := result["intervals"]:
        rows = (
            [name, percent(result[name]), " to ".join(map(percent, ends))]
            for name, ends in intervals.items()
        )
        print_table([[asked, "Score", "95% interval"], *rows])
    else:
        show(f"The answers to {asked} are in {config.save_results}")
    if (run := result["unfinished_run"]) and not config.json:
        show(f"The run is unfinished: it has done {run['epochs_done']} of {run['epochs']} epochs.")


def _ask(config: AskConfig) -> None:
    from simnet.vqa.ask import run

    answer = run(config)
    likeliest = list(answer.probabilities.items())[: config.top]
    if config.json:
        print_json(
            {
                "image": str(config.image),
                "question": config.question,
                "answer": answer.text,
                "probabilities": dict(likeliest),
                "attention": answer.attention.tolist(),
            }
        )
    else:
        for text, probability in likeliest:
            show(text, f"{probability:.3f}")
