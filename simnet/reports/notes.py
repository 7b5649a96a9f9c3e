"""What `evaluate` and `report` both say of a model beside its scores."""

from collections.abc import Mapping
from typing import Any


def model_notes(traits: Mapping[str, Any]) -> list[str]:
    """Sentences about an evaluation's traits, or none for a finished run on unseen images."""
    notes = []
    if run := traits.get("unfinished_run"):
        if run["epochs"] is None:  # the model came without its run
            notes.append("The model is from an unfinished run.")
        else:
            done = f"{run['epochs_done']} of {run['epochs']}"
            notes.append(f"The run is unfinished: it has done {done} epochs.")
    if seen := traits.get("seen_in_training"):
        fate = "were scored" if traits["split"] == "train" else "were left out"
        notes.append(f"Images that the model was trained on {fate}: {seen:,}.")
    return notes
