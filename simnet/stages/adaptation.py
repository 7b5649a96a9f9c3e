"""Fine-tuning a finished captioner so that the result is no worse than it was."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.metrics.display import spell
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import BeamConfig
from simnet.parts.model import Model
from simnet.saved.runs import ADAPTED_FOLDER, RunFolder
from simnet.stages.training_data import batch_size_for
from simnet.stages.tuning import without_helpers
from simnet.stages.validation import Validation, Validator
from simnet.training.data import TrainingData

_FULL_SIZE = 30_000  # captions, from which the usual rate holds
_LOWEST_SHARE, _STEPS_IN_AN_EPOCH, _SMALLEST_BATCH = 0.25, 60, 16
_FEWEST_IMAGES = 5  # a model that wins on every one of fewer may well do so by chance
_RELIABLE_IMAGES = 300  # on fewer, a gain counts only if its interval lies above 0


def sized(config: FinetuneConfig, data: TrainingData) -> FinetuneConfig:
    """Few captions get small batches, for enough steps, and a rate that forgets less."""
    if len(data.validation) < _FEWEST_IMAGES and not config.is_recorded:
        raise InputError(
            f"Adapting needs {_FEWEST_IMAGES} validation images to tell whether it helps, and "
            f"this data has {len(data.validation)}. Add images, or add --no-adapt to keep the "
            "result whatever it scores."
        )
    captions = sum(map(len, data.training_set.captions.texts))
    share = min(max(math.sqrt(captions / _FULL_SIZE), _LOWEST_SHARE), 1)
    return config.fitted_to_data(
        over_preset=True,
        batch_size=batch_size_for(config, data, _STEPS_IN_AN_EPOCH, _SMALLEST_BATCH),
        learning_rate=float(f"{share * config.training.learning_rate:.2g}"),
    )


class Adaptation:
    """It scores the starting model when it is made, with the run's own search."""

    def __init__(
        self, config: FinetuneConfig, validator: Validator, init: Model, folder: RunFolder
    ) -> None:
        self._config, self._validator, self._folder = config, validator, folder
        self._start = replace(init, search=config.search, is_finished=True)
        self._before = validator.validate(self._start)
        name, training = config.comparing_metric, config.training
        say(f"Before adapting: {name} {spell(name, self._before.scores.corpus[name])}")
        say(f"Training with batches of {training.batch_size} at a rate of {training.learning_rate}")
        folder.write_model(replace(self._start, is_finished=False))

    def keep_the_better(self, trained: Model) -> dict[str, Any]:
        """Leave the winner in --out. Returns its scores, and the comparison."""
        model, *others = self._candidates(trained)
        after = self._validator.validate(model)
        for other in others:
            found = self._validator.validate(other)
            # Once the start is beaten, its parts are kept only if they score better.
            if self._beats(found, after, narrowly=self._beats(after, self._before)):
                model, after = other, found

        if is_adapted := self._beats(after, self._before):
            self._folder.write_model(self._validator.calibrated(model, after))
        else:
            self._folder.write_model(model, ADAPTED_FOLDER)
            self._folder.write_model(self._start)
        result = after.metrics if is_adapted else self._before.metrics | {"best_epoch": 0}
        differences = after.scores.compare(self._before.scores)
        return result | {
            "before": self._before.scores.corpus,
            "after": after.scores.corpus,
            "difference": asdict(differences[self._config.comparing_metric]),
            "adapted": is_adapted,
        }

    def _candidates(self, trained: Model) -> Iterator[Model]:
        """The decoder with the starting model's parts, with new ones, and with those turned off."""
        left_open, earlier = set(self._config.left_open), self._start.parts
        replaced = {
            name: earlier[name]
            for name, part in trained.parts.items()
            if earlier.get(name, part) is not part and left_open & part.settings().keys()
        }
        if replaced:
            yield trained.with_parts(**replaced)
        yield trained
        if unhelped := without_helpers(trained, left_open):
            # A beam that was chosen for guides, on other data, is too wide without them.
            yield unhelped.with_search(
                **{n: v for n, v in vars(BeamConfig()).items() if n in left_open}
            )

    def _beats(self, challenger: Validation, holder: Validation, narrowly: bool = False) -> bool:
        gain = challenger.scores.gain_over(holder.scores, self._config.comparing_metric)
        is_reliable = narrowly or len(holder.captions) >= _RELIABLE_IMAGES
        return (gain.value if is_reliable else gain.interval[0]) > 0
