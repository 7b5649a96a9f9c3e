"""A task, and its compiled training steps, with the rows of each batch spread over all devices."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import NO_ITEM, spread
from simnet.config.training import TrainingConfig
from simnet.models.weights import Network, weights_of, with_weights
from simnet.runtime import DATA_AXIS, global_mesh, replicated
from simnet.training.optimizer import make_optimizer, make_schedule

Batches = dict[str, np.ndarray]
"""An epoch: arrays of [steps, batch, …], all of which hold -1 in a row that is empty."""
Batch = dict[str, Array]
"""One device's rows of one step."""
Metrics = dict[str, Any]
Weights = dict[str, Float[Array, "..."]]


class ImageStore(Protocol):
    """Features, regions or pixels, for any array of image numbers. A NumPy array will do."""

    def __getitem__(self, numbers: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Task(Generic[Network]):
    model: Network
    """With its first weights. Its `nnx.Param`s are trained."""
    images: ImageStore | ImageFeatures
    """One store, or one for vectors and one for regions."""
    batches: Callable[[np.random.Generator], Batches]
    """An epoch's batches, always of the same shape. Its "images" holds numbers of `images`."""
    loss: Callable[[Network, Batch, Any], tuple[Float[Array, ""], Float[Array, ""]]]
    """A sum, and the count to divide it by.

    In the batch, "images" holds the images themselves, and "seeds" a uint32 for each row.
    The last argument is the result of `layout`.
    """
    validate: Callable[[Network], tuple[float, Metrics]] = lambda network: (math.nan, {})
    """A score by which the best epoch is chosen, and the figures to record."""
    save_best: Callable[[Network], None] = lambda network: None
    """Stores the best model so far."""
    layout: Callable[[Batches], Hashable] = lambda batches: None
    """The sizes that compiled code needs, from arrays of [steps * devices, rows, …]."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Factors on the learning rate for weights whose names begin so. 0 freezes them."""


# A CPU gains from several steps in a call too: each call allocates its scratch memory anew.
_STEPS_ON_CPU, _STEPS_ON_ACCELERATOR = 8, 32
_MOST_BYTES_IN_A_CALL = 2**26
_RESIDENT_SHARE = 0.4  # of a device's memory


class TrainState(NamedTuple):
    step: Int[Array, ""]
    weights: Weights
    moments: Any
    loss_sum: Float[Array, ""]
    """Over this epoch so far."""
    loss_count: Float[Array, ""]


class Trainer(Generic[Network]):
    def __init__(
        self, task: Task[Network], config: TrainingConfig, before: "Trainer | None" = None
    ) -> None:
        """It shares any copy of the images on the device with the stage `before` it."""
        self.task, self.config, self._mesh = task, config, global_mesh()
        numbers = self._batches(epoch=0)["images"]
        self.steps_per_epoch = len(numbers)

        rates = {name: self._rate(name) for name in weights_of(task.model, nnx.Param)}
        self._rates = {name: rate for name, rate in rates.items() if rate}
        self._optimizer = make_optimizer(config, self._rates)
        self._schedule = make_schedule(config, config.epochs * len(numbers))
        fixed = {n: array for n, array in weights_of(task.model).items() if n not in self._rates}
        self._fixed = self.place(fixed)
        self._resident: Array | None
        if before and before.task.images is task.images:
            self._resident = before._resident
        else:
            self._resident = self.place(task.images) if _fits_on_device(task.images) else None

        on_cpu = jax.default_backend() == "cpu"
        image = jax.tree.leaves(self._images(np.zeros(1, int)))
        step_bytes = numbers[0].size * sum(part.nbytes for part in image)
        most = _STEPS_ON_CPU if on_cpu else _STEPS_ON_ACCELERATOR
        if on_cpu and image[0].dtype == np.uint8:
            most = 1  # pixels: inside a loop, XLA takes minutes over convolutions' gradients
        self._steps_per_call = min(most, len(numbers), max(1, _MOST_BYTES_IN_A_CALL // step_bytes))
        # An accelerator would ask the host for the end of a loop whose length isn't compiled in.
        static = ("layout",) if on_cpu else ("layout", "count")
        self._run = jax.jit(self._steps, static_argnames=static, donate_argnames="state")

    def first_state(self) -> TrainState:
        weights = weights_of(self.task.model)
        trained = {name: weights[name] for name in self._rates}
        zero = np.float32(0)
        return self.place(TrainState(np.int32(0), trained, self._start(trained), zero, zero))  # type: ignore[arg-type]

    def learning_rate(self, step: int) -> float:
        """That of the step which ended at this count."""
        return float(f"{self._learning_rates[step - 1]:.6g}")

    @cached_property
    def _learning_rates(self) -> Float[np.ndarray, " steps"]:
        steps = np.arange(self.config.epochs * self.steps_per_epoch)
        return np.broadcast_to(jax.jit(self._schedule)(steps), steps.shape)

    def place(self, tree: Any) -> Any:
        """A copy of each array on every device."""
        put = partial(jax.make_array_from_process_local_data, replicated(self._mesh))
        return jax.tree.map(lambda array: put(np.array(array)), tree)

    def model(self, state: TrainState) -> Network:
        return with_weights(self.task.model, jax.tree.map(np.array, state.weights))

    def finish_epoch(self, state: TrainState) -> Iterator[TrainState]:
        """Yield the state after each call. The next call overwrites its arrays."""
        epoch, done = divmod(int(state.step), self.steps_per_epoch)
        batches = {
            name: spread(array, self._mesh.size, NO_ITEM)
            for name, array in self._batches(epoch).items()
        }
        by_device = {name: array.reshape(-1, *array.shape[2:]) for name, array in batches.items()}
        layout = self.task.layout(by_device)

        ahead = self._fetch(batches, done)
        for first in range(done, self.steps_per_epoch, self._steps_per_call):
            count = min(self._steps_per_call, self.steps_per_epoch - first)
            state = self._run(state, self._fixed, self._resident, ahead, count, layout)
            if first + count < self.steps_per_epoch:
                ahead = self._fetch(batches, first + count)  # while the devices work
            yield state

    def _start(self, weights: Weights) -> Any:
        shapes = jax.eval_shape(self._optimizer.init, weights)
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

    def _batches(self, epoch: int) -> Batches:
        generator = np.random.default_rng([self.config.seed, epoch])
        batches = self.task.batches(generator)
        rows = batches["images"].shape[:2]
        return batches | {"seeds": generator.integers(-(2**31), 2**31, rows, dtype=np.int32)}

    def _rate(self, name: str) -> float:
        return next((rate for key, rate in self.task.rates.items() if name.startswith(key)), 1.0)

    def _fetch(self, batches: Batches, first: int) -> Batch:
        """One call's steps. A process reads the rows of its own devices alone."""
        steps = np.arange(first, first + self._steps_per_call)
        count = min(self._steps_per_call, self.steps_per_epoch - first)
        own = [device.process_index == jax.process_index() for device in self._mesh.devices]
        part = {name: array[steps[:count]][:, own] for name, array in batches.items()}
        part["images"] = np.maximum(part["images"], 0)
        if self._resident is None:
            part["images"] = self._images(part["images"])
        sharding = jax.NamedSharding(self._mesh, jax.P(None, DATA_AXIS))
        put = partial(jax.make_array_from_process_local_data, sharding)
        return jax.tree.map(lambda array: put(_pad(array, len(steps))), part)

    def _images(self, numbers: np.ndarray) -> Any:
        return take_images(self.task.images, numbers)

    def _steps(
        self,
        state: TrainState,
        fixed: Weights,
        resident: Array | None,
        batches: Batch,
        count: int,
        layout: Hashable,
    ) -> TrainState:
        @partial(
            jax.shard_map,
            mesh=self._mesh,
            in_specs=(jax.P(), jax.P(), jax.P(), jax.P(DATA_AXIS)),
            out_specs=jax.P(),
            check_vma=False,
        )
        def gradients(weights: Weights, fixed: Weights, resident: Any, batch: Batch) -> Any:
            batch = jax.tree.map(itemgetter(0), batch)
            batch["seeds"] = batch["seeds"].view(jnp.uint32)
            if resident is not None:
                batch["images"] = resident[batch["images"]]

            def share_of_loss(weights: Weights) -> tuple[Array, tuple[Array, Array]]:
                model = with_weights(self.task.model, weights | fixed)
                total, count = self.task.loss(model, batch, layout)
                return total / jnp.maximum(lax.psum(count, DATA_AXIS), 1), (total, count)

            return lax.psum(jax.grad(share_of_loss, has_aux=True)(weights), DATA_AXIS)

        def step(index: Array, state: TrainState) -> TrainState:
            batch = jax.tree.map(itemgetter(index), batches)
            grads, (total, count) = gradients(state.weights, fixed, resident, batch)
            updates, moments = self._optimizer.update(grads, state.moments, state.weights)
            weights = optax.tree.add_scale(state.weights, self._schedule(state.step), updates)
            return TrainState(
                state.step + 1, weights, moments, state.loss_sum + total, state.loss_count + count
            )

        if self._steps_per_call == 1:
            return step(jnp.int32(0), state)
        return lax.fori_loop(0, count, step, state)


def take_images(images: ImageStore | ImageFeatures, numbers: np.ndarray) -> Any:
    return jax.tree.map(itemgetter(numbers), images)


def _pad(array: np.ndarray, steps: int) -> np.ndarray:
    widths = [(0, steps - len(array)), *[(0, 0)] * (array.ndim - 1)]
    return np.pad(array, widths) if len(array) < steps else array


def _fits_on_device(images: Any) -> bool:
    """A CPU reports no memory of its own, and reads the images where they lie."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return isinstance(images, np.ndarray) and images.nbytes < _RESIDENT_SHARE * memory
