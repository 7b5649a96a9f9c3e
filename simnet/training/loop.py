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
from jaxtyping import Float

from data_tools.errors import InputError
from data_tools.io.progress import progress_bar, say
from data_tools.io.storage import undefined_as_null
from data_tools.io.tensor_files import check_shapes, read_tensors, write_tensors
from simnet.config.training import TrainingConfig
from simnet.hosts import wait_for_all
from simnet.models.weights import weights_of
from simnet.runtime import held_signals, stop_now
from simnet.saved.runs import RunFolder
from simnet.training.curves import open_curves
from simnet.training.trainer import Metrics, Task, Trainer, TrainState

STATE_VERSION = 2

_SCORES_SHOWN = ("Bleu_4", "METEOR", "CIDEr", "accuracy")


@dataclass
class History:
    epochs: list[Metrics] = field(default_factory=list)
    """The rows of metrics.jsonl."""
    best_epoch: int = 0
    best_merit: float = -math.inf
    """The best epoch's selection score, under its stored name."""
    seconds: float = 0.0
    stale: int = 0
    """This stage's epochs since the selection score last rose."""
    skipped: int = 0
    """Epochs that early stopping left out."""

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


def fit(
    stages: Sequence[Stage], folder: RunFolder, on_epoch: OnEpoch = None
) -> tuple[History, Any]:
    """Train from the folder's last save to the end. The best epoch has then been stored.

    Its network is returned too, unless it came before the last stop.

    Each stage starts from the last weights of the one before, with a fresh optimizer.
    """
    trainers: list[Trainer] = []
    for task, config in stages:
        if config.epochs:
            trainers.append(Trainer(task, config, before=trainers[-1] if trainers else None))
    plan = [(each, number) for each in trainers for number in range(each.config.epochs)]
    state, history = _resume(folder, trainers[0])  # all stages' states have one shape
    saved_at, best = time.monotonic(), None

    def save() -> None:
        nonlocal saved_at
        history.seconds += time.monotonic() - saved_at
        saved_at = time.monotonic()
        save_state(folder, state, history)

    def step_of_run() -> int:
        """A state counts the steps of its own stage alone."""
        if (place := len(history.epochs) + history.skipped) == len(plan):
            return history.epochs[-1].get("step", int(state.step))
        trainer, number = plan[place]
        before = sum(each.steps_per_epoch for each, _ in plan[:place])  # older rows have no step
        before = history.epochs[-1].get("step", before) if history.epochs else 0
        return before + int(state.step) - number * trainer.steps_per_epoch

    tensorboard = trainers[0].config.tensorboard
    with (
        held_signals() as received,
        open_curves(folder, tensorboard, step_of_run(), history.epochs) as curves,
    ):
        while (place := len(history.epochs) + history.skipped) < len(plan):
            (trainer, number), epoch = plan[place], len(history.epochs) + 1
            first, steps = number * trainer.steps_per_epoch, trainer.steps_per_epoch
            done, totals = int(state.step) - first, _totals(state)
            title = f"Epoch {epoch} of {len(plan) - history.skipped}"
            with progress_bar(title, steps, done) as advance:
                for state in trainer.finish_epoch(state) if done < steps else ():  # noqa: B020
                    _check_finite(state.loss_sum, state, folder)
                    advance(int(state.step) - first - done)
                    figures = _figures(trainer, state, _totals(state) - totals)
                    done, totals = int(state.step) - first, _totals(state)
                    curves.add_steps({"step": step_of_run(), **figures})
                    signal = _agree(received())
                    if signal or time.monotonic() - saved_at > 60 * trainer.config.save_minutes:
                        save()
                    if signal:
                        wait_for_all()  # a process that stops takes the others with it
                        stop_now(signal)

            _check_finite(state.weights, state, folder)
            row = {"epoch": epoch, "step": step_of_run(), **_figures(trainer, state, totals)}
            # This comes before the save, or a kill would lose the best epoch.
            best = _validate(trainer, state, row, history, folder) or best
            left = trainer.config.epochs - number - 1
            if stops_early := left and history.stale == trainer.config.patience:
                history.skipped += left
            zeros = trainer.place([np.float32(0), np.float32(0)])
            state = state._replace(loss_sum=zeros[0], loss_count=zeros[1])
            if (stops_early or not left) and trainer is not trainers[-1]:
                following = trainers[trainers.index(trainer) + 1]
                state, history.stale = following.first_state()._replace(weights=state.weights), 0
            save()
            curves.draw_epoch(row)
            say(_summary(row))
            if stops_early:
                say(f"Stopping early: no gain with --patience {trainer.config.patience}")
            if on_epoch:
                on_epoch(undefined_as_null(row))
    folder.write_metrics(history.epochs)
    wait_for_all()
    return history, best


def _validate(
    trainer: Trainer, state: TrainState, row: Metrics, history: History, folder: RunFolder
) -> nnx.Module | None:
    """Complete the epoch's row and add it to the history. A best model is stored and returned."""
    selection_score, metrics = trainer.task.validate(model := trainer.model(state))
    row |= metrics
    history.epochs.append(row)
    history.stale = history.stale + 1 if selection_score <= history.best_merit else 0
    # Of equal epochs the later wins. So does an undefined score.
    if selection_score < history.best_merit:
        return None
    history.best_epoch, history.best_merit = row["epoch"], selection_score
    if folder.writes:
        trainer.task.save_best(model)
    return model


def _totals(state: TrainState) -> Float[np.ndarray, " 2"]:
    return np.array([float(state.loss_sum), float(state.loss_count)])


def _figures(trainer: Trainer, state: TrainState, totals: Float[np.ndarray, " 2"]) -> Metrics:
    rate = trainer.learning_rate(int(state.step))
    return {"loss": float(totals[0] / max(totals[1], 1)), "learning_rate": rate}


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
    """Scores are x 100, as in the tables. Undefined ones are left out."""
    row = {name: value for name, value in undefined_as_null(row).items() if value is not None}
    figures = [f"{name} {row[name]:.3g}" for name in ("loss", "val_loss") if name in row]
    figures += [f"{name} {100 * row[name]:.1f}" for name in _SCORES_SHOWN if name in row]
    return f"Epoch {row['epoch']}: {', '.join(figures)}"
