"""What trainers and chat models put around captions: marks such as `<end>`, and colour codes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

SAMPLE_SIZE = 200

_DROPPED = "start and end marks around the captions are dropped"
_ROLE = r"(?:start|begin|end|stop)"
# No sentence has these, so they are dropped wherever they stand.
_TOKEN = (
    r"<[|｜][\w▁]{1,30}[|｜]?>|<\w{1,20}\|>|\[/?INST\]"
    rf"|(?i:</?(?:s|[bes]os|eo[tmu]|pad|{_ROLE}(?:_?of\w{{1,16}})?)>)"
)
_NAMED = (
    rf"(?:{_TOKEN}|(?i:(?:[<\[{{#]|(?<!\w)[_|])[<\[{{#_|]?/?"
    rf"(?:[se]|[bes]os|cls|sep|pad|go|{_ROLE}\w{{0,12}})[>\]}}#_|]{{1,2}}"
    rf"|\b(?:{_ROLE}[_-]?(?:seq|sequence|token)|seq[_-]?{_ROLE}|xx[be]os)\b))"
)
_TOKENS = re.compile(_TOKEN)
# As a terminal gets them, and as a log spells them.
_TERMINAL_CODE = re.compile(r"(?:\x1b|\\(?:u001[bB]|x1[bB]|033))\[[0-9;?]*[A-Za-z]")
_BEFORE_THE_ANSWER = re.compile(
    r"<\|im_start\|>\s?assistant|assistant<\|end_header_id\|>|<start_of_turn>\s?model"
    r"|<\|assistant\|>|\[/INST\]|</think>"
)
_NAMED_START, _NAMED_END = re.compile(rf"(?:{_NAMED}\s*)+"), re.compile(rf"{_NAMED}[ .]*$")
_LONGEST_MARK = 80
_WORDS = re.compile(r"<[^\s<>]+>|\[[^\s\[\]]+\]|[^\s<\[]+")
_UNLIKE_A_WORD = re.compile(rf"(?i){_ROLE}|^[bes]os$|(.)\1\1|^\W(.*\W)?$|_")
_NEVER_A_MARK = re.compile(r"(?i)[.,;:!?…。।\"'“”«»()*-]+|\W*unk\W*")
_OPENS_A_SENTENCE = re.compile(r"[A-Z].*|an?|the")


@dataclass(frozen=True)
class _Marks:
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


def without_marks(captions: list[str]) -> tuple[list[str], dict[str, str]]:
    """The captions' own words, and a warning for each kind of mark with a sample of it."""
    faults = {}
    odd = "\n".join([text for text in captions if "<" in text or "[" in text])
    if code := _TERMINAL_CODE.search(odd):
        faults["a terminal's codes in the captions are dropped"] = code[0]
        captions = [_TERMINAL_CODE.sub("", text) for text in captions]
    if opening := _BEFORE_THE_ANSWER.search(odd):
        faults["what stands before a chat model's answer is dropped"] = opening[0]
        captions = [_BEFORE_THE_ANSWER.split(text)[-1].strip() for text in captions]
    shown = []
    if (marks := _find_marks(captions)) and marks.is_certain:
        shown, captions = [marks.shown], list(map(marks.remove_from, captions))
    if _TOKENS.search(odd) and (tokens := set(_TOKENS.findall("\n".join(captions)))):
        shown += sorted(tokens)[:3]
        captions = [_TOKENS.sub(" ", text).strip() for text in captions]
        marks = _find_marks(captions)
    if shown:
        faults[_DROPPED] = " ".join(shown)
    if marks and not marks.is_certain:
        faults["captions have what may be start and end marks (if so, remove them)"] = marks.shown
    return captions, faults


def _find_marks(captions: Sequence[str]) -> _Marks | None:
    sample = [text.strip() for text in captions[:: len(captions) // SAMPLE_SIZE + 1] if text]
    shared = _shared_first_and_last_words(sample)
    return shared if shared and shared.is_certain else _named_marks(sample) or shared


def _named_marks(sample: Sequence[str]) -> _Marks | None:
    marks = _Marks(_NAMED_START, _NAMED_END, "", True)
    marked = [text for text in sample if marks.remove_from(text) != text]
    if len(marked) <= len(sample) // 20:
        return None
    shown = " ".join(list(dict.fromkeys(re.findall(_NAMED, max(marked, key=len))))[:3])
    return replace(marks, shown=shown, is_certain=2 * len(marked) >= len(sample))


def _shared_first_and_last_words(sample: Sequence[str]) -> _Marks | None:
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
    return _Marks(re.compile(start), re.compile(f"{end}$"), shown, is_certain)
