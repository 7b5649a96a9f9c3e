"""Choosing on the validation images how much a model's guides and rerankers count."""

from collections.abc import Collection

from data_tools.io.progress import say
from simnet.config.settings import flag
from simnet.parts.model import Model
from simnet.stages.validation import Validation, Validator


def with_best_search(
    model: Model, validator: Validator, left_open: Collection[str]
) -> tuple[Model, Validation]:
    """A guide that knows few images can mislead. It is then turned off, unless it was asked for."""
    validation = validator.validate(model)
    if unhelped := without_helpers(model, left_open):
        other = validator.validate(unhelped)
        if other.scores.merit(validator.metric) > validation.scores.merit(validator.metric):
            changed = [
                n for n, value in vars(unhelped.search).items() if value != getattr(model.search, n)
            ]
            say(f"The search scores better with {' and '.join(map(flag, changed))} at 0")
            return unhelped, other
    return model, validation


def without_helpers(model: Model, left_open: Collection[str]) -> Model | None:
    """None unless the model has weights in its search, and none of them was given."""
    weights = {name for part in model.search_helpers(model.search) for name in part.SEARCH_WEIGHTS}
    if weights and weights <= set(left_open):
        return model.with_search(**dict.fromkeys(weights, 0.0))
    return None
