"""Fine-tuning a finished captioner so that the result is no worse than it was."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from data_tools.io.progress import say
from simnet.config.commands import FinetuneConfig
from simnet.config.settings import with_settings
from simnet.hosts import is_first_process
from simnet.runtime import Precision
from simnet.saved.decoders import CAPTIONER, SavedDecoder
from simnet.stages.training_data import TrainingData
from simnet.stages.validation import Validation, calibrated, validate_saved

ADAPTED = "adapted"
"""The folder inside --out that holds the best epoch until it is known to beat the start."""

_FULL_SIZE = 30_000  # captions, from which the usual rate holds
_LOWEST_SHARE, _STEPS_IN_AN_EPOCH, _SMALLEST_BATCH = 0.25, 60, 16
_RELIABLE_IMAGES = 300  # on fewer, a gain counts only if its interval lies above 0


def sized(config: FinetuneConfig, data: TrainingData) -> FinetuneConfig:
    """Few captions get small batches, for enough steps, and a rate that forgets less."""
    captions, training = sum(map(len, data.tokens[: data.training])), config.training
    fitting = max(1 << (captions // _STEPS_IN_AN_EPOCH).bit_length() >> 1, _SMALLEST_BATCH)
    share = min(max(math.sqrt(captions / _FULL_SIZE), _LOWEST_SHARE), 1)
    settings = {
        "batch_size": min(fitting, training.batch_size),
        "learning_rate": float(f"{share * training.learning_rate:.2g}"),
    }
    return with_settings(config, {n: v for n, v in settings.items() if n not in config.given})


class Adaptation:
    """It scores the starting model when it is made, with the run's own search."""

    def __init__(
        self, config: FinetuneConfig, data: TrainingData, init: SavedDecoder, precision: Precision
    ) -> None:
        self._config, self._data, self._precision = config, data, precision
        self._start = init.with_search(**asdict(config.search))
        self._before = validate_saved(self._start, data, config, precision)
        name, training = config.selection_metric, config.training
        say(
            f"Before adapting: {name} {100 * self._before.scores.corpus[name]:.1f}. Training with "
            f"batches of {training.batch_size} at a rate of {training.learning_rate:g}"
        )
        if is_first_process():
            self._start.write(config.out)

    def finish(self) -> dict[str, Any]:
        """Leave the winner in --out. Returns its scores, and the comparison."""
        config, tried = self._config, self._candidates()
        model = next(tried)
        after = validate_saved(model, self._data, config, self._precision)
        for other in tried:
            found = validate_saved(other, self._data, config, self._precision)
            # Once the start is beaten, its index has no claim to the benefit of the doubt.
            if self._beats(found, after, narrowly=self._beats(after, self._before)):
                model, after = other, found
        if (is_adapted := self._beats(after, self._before)) and is_first_process():
            calibrated(model, after, self._data, config).write(config.out)
        difference = after.scores.compare(self._before.scores)[config.selection_metric]
        comparison = {
            "before": self._before.scores.corpus,
            "after": after.scores.corpus,
            "difference": asdict(difference),
            "adapted": is_adapted,
        }
        return (
            after.metrics if is_adapted else self._before.metrics | {"best_epoch": 0}
        ) | comparison

    def _candidates(self) -> Iterator[SavedDecoder]:
        """The trained decoder with the index that it came with, with a new one, and with none."""
        config, start = self._config, self._start
        trained = SavedDecoder.read(config.out / ADAPTED, CAPTIONER)
        if (
            start.index
            and trained.index
            and not start.description.topics
            and "memory" not in config.given
        ):
            yield trained.with_part("memory", start.part("memory"))
        yield trained
        is_guided = trained.index and (config.search.guidance or config.search.consensus)
        if is_guided and not config.given.keys() & {"guidance", "consensus"}:
            yield trained.with_search(guidance=0.0, consensus=0.0)

    def _beats(self, challenger: Validation, holder: Validation, narrowly: bool = False) -> bool:
        gain = challenger.scores.compare(holder.scores)[self._config.selection_metric]
        is_reliable = narrowly or len(holder.captions) >= _RELIABLE_IMAGES
        return (gain.value if is_reliable else gain.interval[0]) > 0
