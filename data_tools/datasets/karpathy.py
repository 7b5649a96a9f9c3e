"""Karpathy's split JSON: `images`, each with its file name, its split and its `sentences`."""

import re

from data_tools.datasets.annotations import Annotations, as_id
from data_tools.datasets.split_columns import find_split_key


def read_karpathy(images: list[object], annotations: Annotations) -> None:
    split_key = find_split_key([each for each in images if isinstance(each, dict)], annotations)
    for index, image in enumerate(images):
        place = f"images[{index}]"
        if not isinstance(image, dict) or not isinstance(image.get("sentences"), list):
            annotations.refuse("an image has no list of 'sentences' (add it)", place)
            continue
        name, folder = image.get("filename"), image.get("filepath")
        if isinstance(name, str) and isinstance(folder, str) and folder:
            name = f"{folder}/{name}"
        entry = annotations.add_image(place, name, image.get(split_key or "split"))
        if "cocoid" in image:
            digits = str(as_id(image["cocoid"]))
            if re.fullmatch("[0-9]{1,18}", digits):
                entry.ids.add(int(digits))
            else:
                annotations.refuse("a 'cocoid' is not a whole number (mend or remove it)", place)
        for sentence in image["sentences"]:
            annotations.add_caption(place, entry, _text(sentence))


def _text(sentence: object) -> object:
    """The sentence as it was written, if it is there: the stored tokens have lost punctuation."""
    if not isinstance(sentence, dict):
        return sentence
    tokens = sentence.get("tokens")
    if "raw" not in sentence and isinstance(tokens, list):
        return " ".join(map(str, tokens))
    return sentence.get("raw")
