"""COCO's captions JSON: `images` with ids and file names, and `annotations` with captions."""

from typing import Any

from data_tools.datasets.annotations import Annotations, Entry, as_id
from data_tools.datasets.cells import is_set
from data_tools.datasets.columns import caption_keys, flag_keys
from data_tools.datasets.findings import NoCaptionsError, enumerate_cases
from data_tools.datasets.split_columns import find_split_key
from data_tools.errors import InputError


def read_coco(images: Any, captions: Any, annotations: Annotations) -> None:
    if not isinstance(images, list) or not isinstance(captions, list):
        raise InputError(f"{annotations.path}: 'images' and 'annotations' must be lists.")
    objects = [item for item in captions if isinstance(item, dict)]
    keys = sorted(set().union(*objects))
    wanted = annotations.source.caption_column
    fitting = ["caption"] if "caption" in keys and not wanted else caption_keys(keys, wanted)
    if captions and len(fitting) != 1:
        raise NoCaptionsError(
            f"{annotations.path}: its annotations have no {wanted or 'caption'!r}, but "
            f"{enumerate_cases([repr(key[:40]) for key in keys], most=8) or 'nothing'}. Of COCO's "
            "files, give one such as captions_val2017.json, or name the key with --caption-column."
        )
    flags, own_split_key = flag_keys(keys), find_split_key(objects, annotations)
    split_key = find_split_key([each for each in images if isinstance(each, dict)], annotations)

    # Ids are compared as text, since exporters quote them in one list and not in the other.
    by_id: dict[str, Entry] = {}

    def register(place: str, image_id: int | str, name: object, split: object = None) -> Entry:
        entry = annotations.add_image(place, name, split)
        entry.ids.add(image_id)
        if by_id.setdefault(str(image_id), entry) is not entry:
            annotations.refuse("two images have the same id (give each its own)", place)
        return entry

    for index, image in enumerate(images):
        place = f"images[{index}]"
        if (image_id := _id_at(image, "id")) is None:
            annotations.refuse("an image has no 'id' (give it a whole number)", place)
        else:
            name = image.get("file_name") or image.get("filename") or image_id
            register(place, image_id, name, image.get(split_key or "split"))

    for index, item in enumerate(captions):
        place = f"annotations[{index}]"
        if (image_id := _id_at(item, "image_id")) is None:
            annotations.refuse("an annotation has no 'image_id' (give it its image's id)", place)
            continue
        entry = by_id.get(str(image_id))
        if entry is None and not images:  # files of references often list no images
            entry = register(place, image_id, image_id)
        if entry is None:
            annotations.warn("captions whose 'image_id' is not among 'images' are left out", place)
            continue
        if own_split_key and not split_key:
            annotations.add_split(place, entry, item.get(own_split_key))
        is_flagged = flags and any(is_set(item.get(key)) for key in flags)
        if not (is_flagged and annotations.leaves_out_flagged(place)):
            annotations.add_captions(place, entry, item.get(fitting[0]))


def _id_at(item: object, key: str) -> int | str | None:
    return as_id(item.get(key)) if isinstance(item, dict) else None
