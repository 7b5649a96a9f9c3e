"""Lines with an image's name and then its caption, as in Flickr8k's `image.jpg#0`, a tab, text."""

import re
from itertools import islice

from data_tools.datasets.annotations import MAX_PATH_CHARACTERS, Annotations
from data_tools.datasets.columns import names_both_columns
from data_tools.datasets.image_files import BARE_NAME, CAPTION_NUMBER, IMAGE_SUFFIX
from data_tools.datasets.tables import could_be_caption

# Public copies have lines with a space for the tab.
_LINE = re.compile(rf"([^\t]{{1,{MAX_PATH_CHARACTERS}}}?){CAPTION_NUMBER}(?:\s|$)(.*)")
_TYPICAL_START = re.compile(
    rf"[^\t,;|]{{1,255}}\.\w{{1,5}}{CAPTION_NUMBER}\s|[\w-]{{1,255}}{CAPTION_NUMBER}\t"
)
_FILE_NAME_FIRST = re.compile(rf"([^\t,;|]{{1,255}}?{IMAGE_SUFFIX})(?: ?: ?|\s+(?:- )?|$)([^\t]*)")
_WORD_FIRST = re.compile(rf"({BARE_NAME}?)(?: ?: ?|\s+(?:- )?|$)([^\t]*)")


def is_token_file(text: str) -> bool:
    """With further columns, it is a table."""
    typical = [line for line in _first_lines(text, 5) if _TYPICAL_START.match(line)]
    return any(not re.search(r"\t[^\t]+\t", line) for line in typical)


def read_token_file(text: str, annotations: Annotations) -> None:
    read_named_lines(text, _LINE, "'image.jpg#0'", annotations)


def name_pattern(text: str, annotations: Annotations) -> re.Pattern[str] | None:
    """For lines in which only a space follows the name, if the text has such."""
    lines = _first_lines(text, 30)
    for pattern in (_FILE_NAME_FIRST, _WORD_FIRST):
        found = [match for line in lines if (match := pattern.fullmatch(line))]
        if (
            2 * len(found) > len(lines)
            and 2 * sum(could_be_caption(match[2]) for match in found) > len(found)
            and annotations.images.could_hold([match[1] for match in found])
        ):
            return pattern
    return None


def read_named_lines(
    text: str, pattern: re.Pattern[str], start: str, annotations: Annotations
) -> None:
    for number, line in enumerate(text.split("\n"), start=1):
        place, line = f"line {number}", line.strip()
        is_header = not annotations.entries and _is_header(line, annotations)
        if not is_header and (match := pattern.fullmatch(line)):
            annotations.add_caption(place, annotations.add_image(place, match[1]), match[2])
        elif line and not annotations.entries:
            annotations.warn("text above the first caption is passed over", place)
        elif line:
            fault = f"a line doesn't start like {start} (join it to its caption, or remove it)"
            annotations.refuse(fault, place)


def _is_header(line: str, annotations: Annotations) -> bool:
    return len(words := line.split(maxsplit=2)) == 2 and names_both_columns(
        words, annotations.source
    )


def _first_lines(text: str, count: int) -> list[str]:
    return [line[0].strip() for line in islice(re.finditer(r"\S.*", text), count)]
