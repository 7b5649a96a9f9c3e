"""How tables name the metrics, and spell their values."""

import math

MAIN_MEASURES = (
    "unsupported_share",
    "missed_share",
    "chair_s",
    "object_recall",
    "gender_error_share",
    "dangling_share",
    "mean_length",
    "words_used",
)
"""The measures of error analysis that a short table shows."""

MEASURE_TITLES = {
    "unsupported_share": "Unsupported content, %",
    "missed_share": "Missed content, %",
    "chair_s": "CHAIRs, %",
    "chair_i": "CHAIRi, %",
    "object_recall": "Object recall, %",
    "gender_error_share": "Gender errors, %",
    "dangling_share": "Fragments, %",
    "repeat_share": "Repeated words, %",
    "mean_length": "Mean length",
    "words_used": "Words used",
    "distinct_share": "Distinct captions, %",
}
_COUNTS = ("mean_length", "words_used")


def title(name: str, has_labels: bool = False) -> str:
    """References miss some objects, so CHAIR without labels is too high, and is called so."""
    found = MEASURE_TITLES.get(name, name)
    if name in ("chair_s", "chair_i") and not has_labels:
        return found.replace(",", " upper bound,")
    return found


def scale(name: str) -> int:
    """Tables show scores and shares times 100, and counts as they are."""
    return 1 if name in _COUNTS else 100


def decimals(name: str) -> int:
    return 0 if name == "words_used" else 1


def spell(name: str, value: float | None, sign: str = "") -> str:
    """An unscaled value as a table shows it. `sign` is "+" for a difference."""
    if value is None or math.isnan(value):
        return "undefined"
    return f"{scale(name) * value:{sign}.{decimals(name)}f}"


def spell_count(images: int, available: int, split: str | None) -> str:
    """As in "500 of 1,000 test images"."""
    count = f"{images:,}" if images == available else f"{images:,} of {available:,}"
    noun = "image" if available == 1 else "images"
    return f"{count} {split} {noun}" if split else f"{count} {noun}"
