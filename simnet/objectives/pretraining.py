"""The objectives of pretraining, by name."""

from data_tools.errors import InputError
from data_tools.registry import Registry
from simnet.objectives.embedding import EmbeddingObjective
from simnet.objectives.judging import JudgeObjective
from simnet.objectives.paper import PaperObjective
from simnet.objectives.protocol import PretrainingObjective

PRETRAINING_OBJECTIVES = Registry[PretrainingObjective](
    "pretraining objective",
    {
        "embedding": EmbeddingObjective(),
        "judge": JudgeObjective(),
        "paper": PaperObjective("paper"),
    },
)


def chosen_objectives(names: str) -> list[PretrainingObjective]:
    """The one that trains the towers comes last, so that they can read what the others made."""
    chosen = [PRETRAINING_OBJECTIVES[name] for name in dict.fromkeys(names.split("+"))]
    if sum(objective.trains_towers for objective in chosen) > 1:
        raise InputError(f"--objective {names} would train the towers twice. Choose one of them.")
    return sorted(chosen, key=lambda objective: objective.trains_towers)
