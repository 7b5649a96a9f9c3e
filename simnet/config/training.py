"""The recipe that every task is trained by. No JAX here: commands parse it."""

from dataclasses import dataclass
from typing import Literal

from data_tools.errors import check_range

MAX_BATCH_SIZE = 65_536
MAX_EPOCHS = 100_000
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class TrainingConfig:
    """How the weights are fitted."""

    epochs: int = 8
    """Passes over the training data."""
    batch_size: int = 128
    """Examples in a step, over all devices together. If it is left out, data with under 25,600
    captions gets 64 or 32."""
    seed: int = 0
    """Chooses the first weights, the batches and the dropout."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """sgd has no momentum."""
    learning_rate: float = 2e-3
    """The rate at its peak."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """cosine: a warm-up over the first 5% of the steps, and then half a cosine down to 0."""
    clip_norm: float = 1.0
    """Longer gradients are scaled to this length. 0: never."""
    weight_decay: float = 0.0
    """Each step shrinks the matrices by this times the learning rate."""
    save_minutes: float = 3.0
    """The time between saves within an epoch."""
    patience: int | None = None
    """Stop after this many epochs in a row without a better validation score."""
    tensorboard: bool = False
    """Write live curves into --out, for `tensorboard --logdir OUT`."""

    def __post_init__(self) -> None:
        check_range("--epochs", self.epochs, 0, MAX_EPOCHS)
        check_range("--batch-size", self.batch_size, 1, MAX_BATCH_SIZE)
        check_range("--seed", self.seed, 0, MAX_SEED)
        check_range("--learning-rate", self.learning_rate, 0)
        check_range("--clip-norm", self.clip_norm, 0)
        check_range("--weight-decay", self.weight_decay, 0)
        check_range("--save-minutes", self.save_minutes, 0)
        check_range("--patience", self.patience, 1)
