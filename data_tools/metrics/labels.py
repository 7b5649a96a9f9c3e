"""COCO's instance annotations, read as the names of the objects in each image."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from data_tools.datasets import Example
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.image_files import coco_number
from data_tools.errors import InputError
from data_tools.io.text_files import read_json


def read_objects(
    paths: Sequence[Path], examples: Sequence[Example]
) -> dict[int | str, frozenset[str]]:
    """The labels of each example, by its id. Every example must be in one of the files."""
    by_image: dict[int | str, set[str]] = {}
    for path in paths:
        for key, names in _read_file(path.expanduser()).items():
            by_image.setdefault(key, set()).update(names)

    objects, unlabelled = {}, []
    for example in examples:
        # An example's id may only count the entries of its file, so its name decides.
        key = _key(example.name)
        if key in by_image:
            objects[example.id] = frozenset(by_image[key])
        else:
            unlabelled.append(example.name)
    if unlabelled:
        raise InputError(
            f"--objects {' '.join(map(str, paths))}: {len(unlabelled):,} of {len(examples):,} "
            f"scored images are not in it: {enumerate_cases(unlabelled, most=3)}. Add the file "
            "that labels them. Karpathy's splits need both instances_train2014.json and "
            "instances_val2014.json."
        )
    return objects


def _read_file(path: Path) -> dict[int | str, set[str]]:
    """An image that has no annotations has an empty set."""
    document = read_json(path)
    try:
        names = {each["id"]: each["name"].strip().lower() for each in document["categories"]}
        by_id = {str(image["id"]): set[str]() for image in document["images"]}
        for annotation in document["annotations"]:
            # A file that was cut down to some images often keeps all annotations.
            by_id.get(str(annotation["image_id"]), set()).add(names[annotation["category_id"]])
        by_image = {_key(image): objects for image, objects in by_id.items()}
        named = (image for image in document["images"] if "file_name" in image)
        return by_image | {_key(image["file_name"]): by_id[str(image["id"])] for image in named}
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"--objects {path} is not in the format of COCO's instances_val2014.json. It needs "
            '"images" with an "id" each, "categories" with an "id" and a "name", and '
            '"annotations" with an "image_id" and the "category_id" of one of those.'
        ) from error


def _key(name: str) -> int | str:
    """The same for 42, val2017/000000000042.jpg and COCO_val2014_000000000042.jpg."""
    file = PurePosixPath(name.replace("\\", "/"))
    if number := coco_number(file.name):
        return number
    return int(name) if name.isdecimal() and len(name) < 20 else file.stem
