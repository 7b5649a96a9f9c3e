import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from simnet.config.training import TrainingConfig
from simnet.models.kernels.linear import Linear
from simnet.training.trainer import Task, Trainer


@pytest.mark.parametrize(("dtype", "in_a_loop"), [("float32", True), ("uint8", False)])
def test_a_cpu_trains_on_pixels_outside_any_loop(dtype, in_a_loop):
    """Inside one, XLA takes minutes over a step of ResNet-50."""
    task = Task(
        model=Linear(2, 1, "float32", nnx.Rngs(0)),
        images=np.ones((4, 2), dtype),
        batches=lambda generator: {"images": np.arange(4).reshape(2, 2)},
        loss=lambda model, batch, layout: (model(batch["images"] / 1).sum(), jnp.float32(2)),
        validate=None,
        save_best=None,
    )
    trainer = Trainer(task, TrainingConfig())
    run, programs = trainer._run, []

    def run_and_record(*arguments):
        programs.append(run.lower(*arguments).as_text())
        return run(*arguments)

    trainer._run = run_and_record
    *_, state = trainer.finish_epoch(trainer.first_state())
    assert int(state.step) == 2
    assert {"stablehlo.while" in program for program in programs} == {in_a_loop}
