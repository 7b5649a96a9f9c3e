"""Score a model's captions or any system's, with intervals and a paired test.

A results file is scored without JAX.
"""

from dataclasses import asdict
from typing import Any

from data_tools.datasets.results import read_results
from data_tools.errors import InputError
from data_tools.io.storage import check_output, undefined_as_null
from data_tools.metrics.registry import REGISTRY
from simnet.config.evaluation import EvaluateConfig
from simnet.stages.model_scores import score_model
from simnet.stages.results_files import score_results


def run(config: EvaluateConfig) -> dict[str, Any]:
    _check_request(config)
    found = score_model(config) if config.model else score_results(config)
    result = {**found.corpus, "images": len(found.captions), "intervals": found.intervals}
    result |= found.traits
    if found.baseline:
        result["baseline"] = found.baseline
        result["differences"] = {name: asdict(each) for name, each in found.differences.items()}
    if config.per_image:
        scores = found.per_image()
        result["per_image"] = [
            {"image_id": image, "caption": caption, **scores[image]}
            | ({"confidence": found.written[image].confidence} if found.written else {})
            for image, caption in found.captions.items()
        ]
    return undefined_as_null(result)


def _check_request(config: EvaluateConfig) -> None:
    """Find what mistakes can be found before a model spends minutes on captioning."""
    if config.model and (config.results or config.references):
        raise InputError("--model is scored on --data, and --results on --references. Choose one.")
    for name in config.scoring.metrics or ():
        REGISTRY[name]  # it refuses an unknown name
    if config.save_results:
        check_output(config.save_results, "--save-results")
    if config.model and config.scoring.baseline:
        read_results(config.scoring.baseline)
    for path in config.scoring.objects:
        if not path.expanduser().is_file():
            raise InputError(f"--objects {path} is no file. Check the path.")
