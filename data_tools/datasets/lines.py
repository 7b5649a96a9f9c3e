"""Lines with an image's name and then its caption, as in Flickr8k's `image.jpg#0`, a tab, text."""

import re
from itertools import islice

from data_tools.datasets.annotations import Annotations, Records
from data_tools.datasets.columns import could_be_caption, names_both_columns
from data_tools.datasets.image_files import BARE_NAME, CAPTION_NUMBER, IMAGE_SUFFIX

# Public copies have lines with a space for the tab.
_NUMBERED = re.compile(
    r"([^\t#]*+(?:#[^\t#]*+){0,9}?)(?:#(?P<language>[a-z]{2,3}))?#\d+(?:\s|$)(?P<caption>.*)"
)
_TYPICAL_START = re.compile(
    rf"[^\t,;|]{{1,255}}\.\w{{1,5}}{CAPTION_NUMBER}\s|[\w-]{{1,255}}{CAPTION_NUMBER}\t"
)
_THEN_A_CAPTION = r"(?: ?: ?|\s+(?:- )?|$)(?P<caption>[^\t]*)"
_FILE_NAME_FIRST = re.compile(rf"([^\t,;|]{{1,255}}?{IMAGE_SUFFIX}){_THEN_A_CAPTION}")
_WORD_FIRST = re.compile(rf"({BARE_NAME}?){_THEN_A_CAPTION}")


def numbered_lines(text: str) -> re.Pattern[str] | None:
    """The pattern of a Flickr token file, if the text is one. A table has more columns."""
    typical = [line for line in _first_lines(text, 5) if _TYPICAL_START.match(line)]
    return _NUMBERED if any(not re.search(r"\t[^\t]+\t", line) for line in typical) else None


def named_lines(text: str, annotations: Annotations) -> re.Pattern[str] | None:
    """The pattern of lines in which only a space follows the name, if the text has such."""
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


def read_lines(text: str, pattern: re.Pattern[str], annotations: Annotations) -> None:
    rows: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        words = [] if rows else line.split(maxsplit=2)
        is_header = len(words) == 2 and names_both_columns(words, annotations.source)
        if not is_header and (match := pattern.fullmatch(line)):
            rows.append((number, record := {"image": match[1], "caption": match["caption"]}))
            if pattern is _NUMBERED and match["language"]:
                record["language"] = match["language"]
        elif line and not rows:
            annotations.warn("text above the first caption is passed over", f"line {number}")
        elif line:
            fault = "a line doesn't start like the others (join it to its caption, or remove it)"
            annotations.refuse(fault, f"line {number}")
    annotations.add(Records(rows))


def _first_lines(text: str, count: int) -> list[str]:
    return [line[0].strip() for line in islice(re.finditer(r"\S.*", text), count)]
