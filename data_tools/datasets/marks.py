"""Start and end marks, such as `<start> … <end>`, which other trainers put around captions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

SAMPLE_SIZE = 200

_ROLE = r"(?:start|begin|end|stop)"
# These are marks wherever they stand, since no sentence has them.
_NAMED = (
    rf"(?i:[<\[{{#_|]{{1,2}}/?(?:[se]|[bes]os|cls|sep|pad|go|{_ROLE}\w{{0,12}})[>\]}}#_|]{{1,2}}"
    rf"|\b(?:{_ROLE}[_-]?(?:seq|sequence|token)|seq[_-]?{_ROLE}|xx[be]os)\b)"
)
_NAMED_START, _NAMED_END = re.compile(rf"(?:{_NAMED}\s*)+"), re.compile(rf"{_NAMED}[ .]*$")
_LONGEST_MARK = 80
_WORDS = re.compile(r"<[^\s<>]+>|\[[^\s\[\]]+\]|[^\s<\[]+")
_UNLIKE_A_WORD = re.compile(rf"(?i){_ROLE}|^[bes]os$|(.)\1\1|^\W(.*\W)?$|_")
_NEVER_A_MARK = re.compile(r"(?i)[.,;:!?…。।\"'“”«»()*-]+|\W*unk\W*")
_OPENS_A_SENTENCE = re.compile(r"[A-Z].*|an?|the")


@dataclass(frozen=True)
class Marks:
    start: re.Pattern[str]
    end: re.Pattern[str]
    shown: str
    is_certain: bool
    """If not, the captions' words may be meant, and are only pointed out."""

    def remove_from(self, caption: str) -> str:
        text = caption.strip()
        start = found.end() if (found := self.start.match(text)) else 0
        # Backwards, so that the time doesn't grow with the square of the length.
        end = len(text)
        while found := self.end.search(text, max(start, end - _LONGEST_MARK), end):
            end = found.start()
            if self.end is not _NAMED_END:  # only those come in runs, as padding does
                break
        return text[start:end].strip()

    @property
    def fault(self) -> str:
        if self.is_certain:
            return "start and end marks around the captions are dropped"
        return "captions have what may be start and end marks (if so, remove them)"


def find_marks(captions: Sequence[str]) -> Marks | None:
    sample = [text.strip() for text in captions[:: len(captions) // SAMPLE_SIZE + 1] if text]
    shared = _shared_first_and_last_words(sample)
    return shared if shared and shared.is_certain else _named_marks(sample) or shared


def _named_marks(sample: Sequence[str]) -> Marks | None:
    marks = Marks(_NAMED_START, _NAMED_END, "", True)
    marked = [text for text in sample if marks.remove_from(text) != text]
    if len(marked) <= len(sample) // 20:
        return None
    shown = " ".join(list(dict.fromkeys(re.findall(_NAMED, max(marked, key=len))))[:3])
    return replace(marks, shown=shown, is_certain=2 * len(marked) >= len(sample))


def _shared_first_and_last_words(sample: Sequence[str]) -> Marks | None:
    """Marks of any other spelling wrap nearly every caption, and are hardly ever inside one."""
    rows = [words for text in set(sample) if len(words := _WORDS.findall(text)) > 2]
    if len(rows) < 2:
        return None
    [(first, starts)] = Counter(words[0] for words in rows).most_common(1)
    [(last, ends)] = Counter(words[-1] for words in rows).most_common(1)
    share = min(starts, ends) / len(rows)
    if _NEVER_A_MARK.fullmatch(first) or _NEVER_A_MARK.fullmatch(last):
        return None
    is_odd = all(map(_UNLIKE_A_WORD.search, (first, last)))
    named = sum(bool(re.fullmatch(_NAMED, word)) for word in (first, last))
    if named > is_odd:  # one beside a plain word, or two, which need no such evidence
        return None
    inside = sum(first in words[1:-1] or last in words[1:-1] for words in rows)
    if share < (0.6 if is_odd else 0.9) or (not is_odd and inside > len(rows) // 20):
        return None
    # In "a red car" and "a blue car", the first and last words are meant.
    reopened = sum(bool(_OPENS_A_SENTENCE.fullmatch(words[1])) for words in rows)
    is_certain = is_odd or (2 * reopened >= len(rows) and first.istitle() == last.istitle())
    if not is_certain and len(rows) < SAMPLE_SIZE // 4:
        return None
    start, end = (rf"(?:(?<!\w)|(?=\W)){re.escape(w)}(?:(?!\w)|(?<=\W))" for w in (first, last))
    shown = f"{first[:40]} {last[:40]}"
    return Marks(re.compile(start), re.compile(f"{end}$"), shown, is_certain)
