"""Score a model's captions or any system's, with intervals and a paired test.

A results file is scored without JAX.
"""

from dataclasses import asdict
from typing import Any

from data_tools.errors import InputError
from data_tools.io.storage import undefined_as_null
from data_tools.metrics.scores import METRIC_BUILDERS
from simnet.config.evaluation import EvaluateConfig
from simnet.stages.model_scores import score_model
from simnet.stages.scoring import score_results


def run(config: EvaluateConfig) -> dict[str, Any]:
    if config.model and (config.results or config.references):
        raise InputError("--model is scored on --data, and --results on --references. Choose one.")
    for name in config.scoring.metrics or ():
        METRIC_BUILDERS[name]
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
