import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from simnet.config.training import TrainingConfig
from simnet.models.kernels.linear import Linear
from simnet.training.trainer import Task, Trainer


@pytest.mark.parametrize(("dtype", "steps"), [("float32", [2]), ("uint8", [1, 2])])
def test_a_cpu_trains_on_pixels_one_step_at_a_time(dtype, steps):
    """Inside a loop, XLA takes minutes over a step of ResNet-50."""
    task = Task(
        model=Linear(2, 1, "float32", nnx.Rngs(0)),
        images=np.ones((4, 2), dtype),
        batches=lambda generator: {"images": np.arange(4).reshape(2, 2)},
        loss=lambda model, batch, layout: (model(batch["images"] / 1).sum(), jnp.float32(2)),
    )
    trainer = Trainer(task, TrainingConfig())
    assert [int(state.step) for state in trainer.finish_epoch(trainer.first_state())] == steps
