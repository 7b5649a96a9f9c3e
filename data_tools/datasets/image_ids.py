"""Images that are to be captioned, with the ids that a COCO results file gives them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from data_tools.datasets.annotations import as_id
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.formats import format_suffix
from data_tools.datasets.image_files import ImageFolder, coco_number, tidy_path, unique_names
from data_tools.datasets.results import ImageId
from data_tools.errors import InputError
from data_tools.io.images import find_images
from data_tools.io.text_files import read_json


def images_with_ids(paths: Sequence[Path], folder: Path | None = None) -> dict[Path, ImageId]:
    """Of image files, folders, and COCO's JSON files, whose images are looked for in `folder`.

    An id is the one in such a file, else the number in a COCO file name, else the file's name
    with the folders that tell it from its namesakes.
    """
    lists = [path for path in paths if format_suffix(path) == ".json" and not path.is_dir()]
    if folder and not lists:
        raise InputError("--images is for a COCO file's images. Name a folder without the flag.")
    listed: dict[Path, ImageId] = {}
    for path in lists:
        listed |= _listed_images(path, folder)
    if repeated := [str(each) for each, count in Counter(listed.values()).items() if count > 1]:
        raise InputError(
            f"{lists[-1]}: different images have the id {enumerate_cases(repeated, most=3)}. "
            "Give each its own, or caption one file's images at a time."
        )

    # A file is captioned once, however many ways lead to it.
    known = {path.absolute() for path in listed}
    found = find_images(path for path in paths if path not in lists)
    others = {path.absolute().as_posix(): path for path in found if path.absolute() not in known}
    names = unique_names(others)
    numbers = {written: coco_number(written) for written in others}
    claims = Counter([*numbers.values(), *listed.values()])
    return listed | {
        path: number if (number := numbers[written]) and claims[number] == 1 else names[written]
        for written, path in others.items()
    }


def _listed_images(path: Path, folder: Path | None) -> dict[Path, ImageId]:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(images := document.get("images"), list):
        raise InputError(
            f"{path} has no list of 'images'. Give a COCO file such as image_info_test2014.json, "
            "or image files and their folders."
        )
    beside = path.absolute().parent  # COCO's archives put annotations/ beside the images' folders
    root = ImageFolder(folder or (beside.parent if beside.name == "annotations" else path.parent))
    found: dict[Path, ImageId] = {}
    missing = []
    for index, image in enumerate(images):
        if not isinstance(image, dict) or (image_id := as_id(image.get("id"))) is None:
            raise InputError(f"{path}, images[{index}]: it has no 'id'. Give it a whole number.")
        written = tidy_path(str(image.get("file_name") or image.get("filename") or image_id))
        files = root.find(written, written.rpartition("/")[2])
        if len(files) != 1:
            missing.append(written)
        elif found.setdefault(files[0], image_id) != image_id:
            raise InputError(f"{path}, images[{index}]: {written} has two ids. Keep one.")
    if missing or not found:
        raise InputError(
            f"{path}: {len(missing):,} of its {len(images):,} images are not in {root.root}, or "
            f"are there twice: {enumerate_cases(missing, most=3)}. Name their folder with --images."
        )
    return found
