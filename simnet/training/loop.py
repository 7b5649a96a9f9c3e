"""The one training loop."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.experimental.multihost_utils import process_allgather

from data_tools.errors import InputError
from data_tools.io.progress import progress_bar, say
from data_tools.io.storage import undefined_as_null
from data_tools.io.tensor_files import check_shapes, read_tensors, write_tensors
from simnet.config.training import TrainingConfig
from simnet.models.weights import weights_of
from simnet.runtime import held_signals, stop_now
from simnet.saved.runs import RunFolder
from simnet.training.trainer import Metrics, Task, Trainer, TrainState

STATE_VERSION = 1

_SCORES_SHOWN = ("Bleu_4", "METEOR", "CIDEr", "accuracy")


@dataclass
class History:
    epochs: list[Metrics] = field(default_factory=list)
    """The rows of metrics.jsonl."""
    best_epoch: int = 0
    best_merit: float = -math.inf
    """The best epoch's selection score, under its stored name."""
    seconds: float = 0.0

    @property
    def best(self) -> Metrics:
        return self.epochs[self.best_epoch - 1]

    def facts(self, model: nnx.Module) -> dict[str, Any]:
        size = sum(array.size for array in weights_of(model, nnx.Param).values())
        return {
            "best_epoch": self.best_epoch,
            "parameters": size,
            "seconds": round(self.seconds, 1),
        }


Stage = tuple[Task, TrainingConfig]
OnEpoch = Callable[[Metrics], object] | None
"""It gets each row of metrics.jsonl, once that epoch is saved."""


def fit(stages: Sequence[Stage], folder: RunFolder, on_epoch: OnEpoch = None) -> History:
    """Train from the folder's last save to the end. The best epoch has then been stored.

    Each stage starts from the last weights of the one before, with a fresh optimizer.
    """
    trainers = [Trainer(task, config) for task, config in stages if config.epochs]
    epochs = [(each, number) for each in trainers for number in range(each.config.epochs)]
    state, history = _resume(folder, trainers[0])  # all stages' states have one shape
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved_at
        history.seconds += time.monotonic() - saved_at
        saved_at = time.monotonic()
        save_state(folder, state, history)

    with held_signals() as received:
        for epoch in range(len(history.epochs) + 1, len(epochs) + 1):
            trainer, number = epochs[epoch - 1]
            first, steps = number * trainer.steps_per_epoch, trainer.steps_per_epoch
            done = int(state.step) - first
            with progress_bar(f"Epoch {epoch} of {len(epochs)}", steps, done) as advance:
                for state in trainer.finish_epoch(state) if done < steps else ():  # noqa: B020
                    _check_finite(state.loss_sum, state, folder)
                    advance(-done + (done := int(state.step) - first))
                    signal = _agree(received())
                    if signal or time.monotonic() - saved_at > 60 * trainer.config.save_minutes:
                        save()
                    if signal:
                        stop_now(signal)

            _check_finite(state.weights, state, folder)
            model = trainer.model(state)
            selection_score, metrics = trainer.task.validate(model)
            loss = float(state.loss_sum) / max(float(state.loss_count), 1)
            history.epochs.append({"epoch": epoch, "loss": loss, **metrics})
            # Of equal epochs the later wins. So does an undefined score.
            if not selection_score < history.best_merit:
                history.best_epoch, history.best_merit = epoch, selection_score
                if folder.writes:
                    trainer.task.save_best(
                        model
                    )  # before the save, or a kill between would lose it
            zeros = trainer.place([np.float32(0), np.float32(0)])
            state = state._replace(loss_sum=zeros[0], loss_count=zeros[1])
            if epoch < len(epochs) and (following := epochs[epoch][0]) is not trainer:
                state = following.first_state()._replace(weights=state.weights)
            save()
            say(_summary(history.epochs[-1]))
            if on_epoch:
                on_epoch(undefined_as_null(history.epochs[-1]))
    folder.write_metrics(history.epochs)
    return history


def _resume(folder: RunFolder, trainer: Trainer) -> tuple[TrainState, History]:
    state = trainer.first_state()
    if not folder.state_file.exists():
        return state, History()
    saved, history = read_tensors(folder.state_file, STATE_VERSION)
    check_shapes(folder.state_file, saved, _named(state))
    say(f"Going on from step {saved['step']:,} in {folder.path}")
    arrays = [saved[name] for name in _named(state)]
    return trainer.place(jax.tree.unflatten(jax.tree.structure(state), arrays)), History(**history)


def save_state(folder: RunFolder, state: TrainState, history: History) -> None:
    _check_finite(state.weights, state, folder)
    if folder.writes:
        write_tensors(folder.state_file, _named(state), STATE_VERSION, asdict(history))
        folder.write_metrics(history.epochs)


def _named(state: TrainState) -> dict[str, Any]:
    """Adam's place in the optimizer's chain is no part of a stored name."""
    return {
        re.sub(
            r"^moments/\d+", "moments", jax.tree_util.keystr(path, simple=True, separator="/")
        ): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _check_finite(values: Any, state: TrainState, folder: RunFolder) -> None:
    if not all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(values)):
        raise InputError(
            f"The loss or a weight stopped being finite by step {int(state.step):,}. What was "
            f"saved in {folder.path} before that stays. Try a lower --learning-rate."
        )


def _agree(signal: int) -> int:
    """All processes must stop after the same step, whichever got the signal."""
    return int(process_allgather(np.int32(signal)).max()) if jax.process_count() > 1 else signal


def _summary(row: Metrics) -> str:
    """Scores are x 100, as in the tables."""
    figures = [f"{name} {row[name]:.4g}" for name in ("loss", "val_error") if name in row]
    figures += [f"{name} {100 * row[name]:.1f}" for name in _SCORES_SHOWN if name in row]
    return f"Epoch {row['epoch']}: {', '.join(figures)}"
