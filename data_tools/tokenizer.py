"""Captions to tokens and back, for training and for scoring.

Word tokens for scoring are those of COCO's evaluation: Penn Treebank conventions, in lower case,
without punctuation. docs/scoring.md lists the few places where we depart from it. Tokens for
training also keep what a reader would miss, such as the apostrophe in "aujourd'hui" and "€".
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from data_tools.errors import InputError

__all__ = ["TokenUnit", "detokenize", "tokenize"]

TokenUnit = Literal["word", "character"]
Style = Literal["scoring", "training", "version 1"]
"""Models of format version 1 were trained on the last, so its tokens must never change."""

SPACE_TOKEN = "▁"
"""Among character tokens, the gap between two words. It is learned, and never scored."""

# No rule looks further ahead than this, which keeps the time linear for any text.
_LONGEST_TOKEN = 256

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_RESPELLED = {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3", **_BRACKETS}
_RESPELLED |= {"&lt;": "<", "&gt;": ">"}
_CURRENCIES = {"£": "#", "€": "$", "¤": "$", "₠": "$", "¢": "cents"}
_FUSED_WORDS = {"cannot", "gonna", "gotta", "wanna", "gimme", "lemme"}  # cut after three letters

# Abbreviations keep their full stop. Those of the second kind may also end a sentence.
_TITLES = (
    "adj|adm|adv|alex|assoc|asst|attys?|ave|brig|capt|cf|cie|cmdr|col|comdr|cpl|dept|det|drs?|elec"
    "|ens|ft|gen|govs?|hon|insp|invt|jos|lieut|lt|maj|messrs|m[ft]g|mlle|mme|mrs?|ms|msgr|mt|natl"
    "|pfc|ph|pres|profs?|pvt|reps?|rev|sens?|sfc|sgt|spc|ste?|supts?|treas|vs|wm"
)
_CLOSING_ABBREVIATIONS = (
    "jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri"
    "|ala|ariz|calif|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn"
    "|tenn|va|vt|wisc?|wyo|(?=(?-i:[A-Z]))(?:ark|az|del|ill|la|mass|miss|ore|pa|tex|wash)"
    "|assn|bancorp|bhd|bros|cos?|corp|inc|intl|ltd|plc|pp?t[ey]s?|sys|univ"
    r"|al|bldg|blvd|ed\.d|esq|est|etc|ext|jr|ph\.d|rd|rt|seq|sq|sr|tel"
)
_SENTENCE_OPENERS = (
    "a|about|according|additionally|after|an|as|at|but|earlier|he|her|here|however|if|in|it|last"
    "|many|more|now|once|one|other|our|she|since|so|some|such|that|the|their|then|there|these|they"
    "|this|we|what|when|while|yet|you|mr[.]|ms[.]"
)
_FILE_TYPES = (
    "bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl|png"
    "|ppt|ps|py|sql|tar|txt|wav|x|xml|zip"
)

# The rules see every letter outside ASCII as "é": see _shape.
_LETTER = "[A-Za-zé]"
_ALNUM = "[A-Za-zé0-9]"
_WORD = f"{_LETTER}{_ALNUM}*+(?:[.!?]{_LETTER}{_ALNUM}*+)*"
_PART = f"(?:[dDlLoO]['’‘`]{_ALNUM})?{_ALNUM}++"
_COMPOUND = f"{_PART}(?:[-_‐‑]{_PART})*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9]+))+"
_SLASHED_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_CAPITALS = "[A-Z]+(?:[+&][A-Z]+)+"
_CLITIC = "['’](?i:[smd]|re|ve|ll)"
_NEGATION = "[nN]['’‘`][tT]"
_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*+"
_TAG = rf"""</?{_TAG_NAME}(?: {_TAG_NAME}(?: ?= ?(?:"[^"]*"|'[^']*'))?)* ?/? ?>"""
_ADDRESS_END = r'[^ "<>|.!?(){},-]'

# Each rule is a token and what must follow it. The rule that covers most text wins, what follows
# included; of equals, the first.
_RULES = [
    (_TAG, ""),
    ("&[lg]t;", ""),
    (_WORD, _CLITIC),
    ("[A-Za-z]*[A-MO-Za-mo-z]", _NEGATION),
    (_WORD, ""),
    # Words that own their apostrophe: rock 'n' roll, the '90s, O'Neil, ma'am.
    ("['’](?i:n['’]|em|till?|cause|[2-9]0s)|’[nN]", ""),
    ("'[nN]", "(?![^ ])"),
    ("['’][0-9][0-9]", "(?: |$)"),
    ("(?i:[ldj]|dunkin|somethin|ol)['’]|(?i:o['’‘`]o)", ""),
    (f"[A-HJ-XZn]['’‘`]{_LETTER}{{2,}}", ""),
    (f"{_LETTER}+[aeiouyAEIOUY]['’‘`][aeiouA-Z]{_LETTER}*", ""),
    (r"(?i:cont'd\.|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l)", ""),
    ("[yY]['’]", _LETTER),
    ("'[tT]", "(?i:is|was)"),
    # Addresses, file names and handles.
    (rf"(?i:{_ALNUM}++(?:\.{_ALNUM}+)*\.(?:{_FILE_TYPES}))", "(?:[ .?!,]|$)"),
    (rf'(?i:https?)://[^ "<>|(){{}}]+{_ADDRESS_END}', ""),
    (rf'(?:www(?:\.[\w-]++)++|(?:[a-z]++\.)+(?i:com|net|org|edu))/[^ "<>|()]+{_ADDRESS_END}', ""),
    (r'<?[A-Za-z0-9][^ "<>|(){}@]*+@(?:[^ "<>|(){}.]++\.)*[^ "<>|(){}.]++>?', ""),
    (f"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+", ""),
    (_CLITIC, "(?:[^A-Za-z]|$)"),
    (_NEGATION, "(?:[^A-Za-z]|$)"),
    # Dates, numbers, fractions and telephone numbers.
    ("[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2,4}", ""),
    ("[-+]?(?:[0-9]*(?:[.:,][0-9]+)+|[0-9]+)", ""),
    ("(?:[0-9]{1,4}[- ])?[0-9]{1,4}[/⁄][0-9]{1,4}", ""),
    (r"(?:\([0-9]{2,3}\) ?|\+{0,2}(?:[0-9]{2,4}[- ]){1,2})[0-9]{3,4}[- ]?[0-9]{3,5}", ""),
    ("(?i:-[lr][rsc]b-|pro-|anti-|c\\+\\+|[cf]#)", ""),
    (f"{_SLASHED_PART}(?:/{_SLASHED_PART}){{1,2}}", ""),
    (r"[A-Z]*\$", ""),
    # Full stops that stay with their word.
    (rf"(?i:{_CLOSING_ABBREVIATIONS})\.", ".?.?"),
    (rf"(?i:{_TITLES})\.|{_INITIALS}\.", ""),
    ("[A-Za-z]", rf"\.(?:$| (?:(?=[A-Z])(?i:{_SENTENCE_OPENERS})|{_TAG})(?: |$))"),
    (r"[A-Za-z]\.", ""),
    (r"(?i:art|ca|figs?|nos?|op|pp|prop)\.", " ?[0-9]"),
    *[(rf"{word}\.", "[,;:、]") for word in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _CAPITALS)],
    (_DOTTED_COMPOUND, ""),
    (_COMPOUND, ""),
    (_CAPITALS, ""),
    # Faces, and runs of one sign.
    (r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "(?:[^A-Za-z0-9]|$)"),
    (r"[-^x=~<>']_[-^x=~<>']", ""),
    (r"[?!]+|\*+|_+|#+|@+|-+|\.{3,}|<<|>>|''", ""),
    (_CLITIC.replace("'", ""), ""),
    (_NEGATION, ""),
    (".", ""),
]
# For training: an apostrophe stays in its word, unless an English clitic follows it.
_WITH_APOSTROPHES = (
    f"{_ALNUM}++(?:-{_ALNUM}++|['’](?!(?i:[smdt]|re|ve|ll)(?!{_ALNUM})){_LETTER}{_ALNUM}*+)++",
    "",
)
_PUNCTUATION = re.compile(
    r"""[?!,:;]|-{1,4}|\.+|''|["'`‘’‛“”„‹›«»…‐‑‒–—―。、，．！？：；「」『』《》〈〉（）【】]"""
)
# Unicode calls these punctuation, but they are read aloud, as "%" and "&" are.
_SIGNS = "٪؉؊％＆＃＠‰‱§′″"
# Marks that English has too, and that COCO's evaluation scores as words.
_SCORED_MARKS = re.compile("[¶·‖‗†-‣‴-‸※‾-⁂⌈-⌋❨-⟯]")
_JOINERS = "\u200c\u200d\u180e"
_WORD_MARKS = f"{_JOINERS}·׳״"  # the Catalan middle dot, and Hebrew's geresh and gershayim
# These are matched on the shape. A joiner can end a word, as in Malayalam.
_INSIDE_A_WORD = f"(?<=é)[{_JOINERS}]++|(?<=é)[{_WORD_MARKS}](?=é)"
_PART_OF_A_WORD = {
    "scoring": re.compile(_INSIDE_A_WORD),
    "training": re.compile(f"{_INSIDE_A_WORD}|(?<={_LETTER})[{_WORD_MARKS}](?={_LETTER})"),
}
_PART_OF_A_NUMBER = re.compile("(?<=[0-9])[٫٬．](?=[0-9])")
_KEPT_AMONG_CHARACTERS = re.compile(
    f"(?<={_ALNUM})['’-](?={_ALNUM})|(?<=[0-9])[.,:/](?=[0-9])|[%&{_SIGNS}]"
)
_ARMENIAN_TONES = re.compile("[՛՜՞]")  # its question and exclamation marks stand inside a word
_PLAIN_WORDS = re.compile(
    f"(?:{_LETTER}++(?:-{_LETTER}++)*+,?(?: |$)"
    rf"|(?!(?i:{_TITLES}|{_CLOSING_ABBREVIATIONS})\.){_LETTER}*+\.$)++"
)
_ENTITIES = {"&amp;": "&", "&quot;": '"', "&apos;": "’", "&nbsp;": " ", "\xad": ""}
# Rare punctuation, emoji modifiers, and the mark that a decoder leaves for half a character.
_IGNORED_SIGNS = re.compile("[․‥‧‼‽⁃⁅-⁞\u20e3\ufe00-\ufe0f\ufffc\ufffd]")
_UNSPACED_SCRIPTS = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


def tokenize(text: str, unit: TokenUnit = "word") -> list[str]:
    """Split a caption into lower-case words, or into characters, and drop its punctuation.

    >>> tokenize("A man's (red) t-shirt.")
    ['a', 'man', "'s", '-lrb-', 'red', '-rrb-', 't-shirt']
    """
    return to_tokens(text, unit, "scoring")


def detokenize(tokens: Sequence[str], unit: TokenUnit = "word") -> str:
    """Join tokens into text for people: "a man's (red) hat". `tokenize` gives the tokens back."""
    return to_text(tokens, unit, "scoring")


def to_tokens(text: str, unit: TokenUnit, style: Style) -> list[str]:
    text = unicodedata.normalize("NFC", text)
    if unit == "word":
        return _words(text, style)
    if unit == "character":
        return _characters(text, style)
    raise InputError(f"The token unit must be 'word' or 'character', not {unit!r}.")


def to_text(tokens: Sequence[str], unit: TokenUnit, style: Style) -> str:
    if unit == "character":
        return " ".join("".join(tokens).replace(SPACE_TOKEN, " ").split())
    pieces: list[str] = []
    piece_start = 0
    for index, token in enumerate(tokens):
        text = _written(token, tokens[index + 1 : index + 2], style)
        if (
            pieces
            and _leans_left(tokens[index - 1], token)
            and _words(pieces[-1] + text, style) == list(tokens[piece_start : index + 1])
        ):
            pieces[-1] += text
        else:
            pieces.append(text)
            piece_start = index
    return " ".join(pieces)


def _written(token: str, following: Sequence[str], style: Style) -> str:
    """A spelling that is read as this one token: "AT&T" is, where "at&t" would be three."""
    if token.isalpha():
        return token
    text = token
    for bracket, name in _BRACKETS.items():
        text = text.replace(name, bracket)
    spellings = (text, text.upper(), text.capitalize(), f"{text}.", f"{text},")
    # A full stop is read by what follows it: a tag, another word, or nothing.
    after = [each if re.fullmatch(_TAG, each) else "x" for each in following]
    fitting = (s for s in spellings if _words(" ".join([s, *after]), style) == [token, *after])
    return next(fitting, text)


def _leans_left(before: str, token: str) -> bool:
    return (
        token in ("-rrb-", "-rsb-", "-rcb-", "%")
        or before in ("-lrb-", "-lsb-", "-lcb-", "$", "£", "#", "y'", "'t")
        or before + token in _FUSED_WORDS
        or re.fullmatch(f"{_CLITIC}|{_NEGATION}", token) is not None
    )


def _words(text: str, style: Style) -> list[str]:
    if not text.isascii() or "&" in text:
        for entity, character in _ENTITIES.items():
            text = text.replace(entity, character)
    if style != "version 1" and not text.isascii():
        text = _ARMENIAN_TONES.sub("", text)
    text = " ".join(text.translate(_VISIBLE_1 if style == "version 1" else _VISIBLE).split())
    shape = _shape_of(text, style)
    tokens: list[str] = []
    position = 0
    while position < len(text):
        # Nearly all of a caption is plain words and a full stop, for which no rule need be tried.
        if plain := _PLAIN_WORDS.match(shape, position):
            end = plain.end()
            words = text[position:end].replace(",", "").removesuffix(".").lower().split()
        else:
            end = _token_end(shape, position, style)
            words = _spell(text[position:end], style)
        if _FUSED_WORDS.isdisjoint(words):
            tokens += words
        else:
            for word in words:
                tokens += (word[:3], word[3:]) if word in _FUSED_WORDS else (word,)
        position = end + shape.startswith(" ", end)
    return tokens


def _shape_of(text: str, style: Style) -> str:
    if text.isascii():
        return text
    shape = text.translate(_SHAPES)
    if style == "version 1":
        return shape
    shape = _PART_OF_A_WORD[style].sub(lambda marks: "é" * len(marks[0]), shape)
    return _PART_OF_A_NUMBER.sub(".", shape)


def _token_end(shape: str, start: int, style: Style) -> int:
    matches = (rule.match(shape, start, start + _LONGEST_TOKEN) for rule in _compiled_rules(style))
    return max(filter(None, matches), key=re.Match.end).end(1)


@cache
def _compiled_rules(style: Style) -> list[re.Pattern[str]]:
    rules = [*_RULES, _WITH_APOSTROPHES] if style == "training" else _RULES
    return [re.compile(f"({token}){following}") for token, following in rules]


def _spell(token: str, style: Style) -> list[str]:
    if _PUNCTUATION.fullmatch(token) or _is_other_punctuation(token, style):
        return []
    token = token.replace("’", "'") if style == "training" else _CURRENCIES.get(token, token)
    if re.fullmatch(f"{_CLITIC}|{_NEGATION}", token):
        token = re.sub("[’‘]", "'", token)
    token = _RESPELLED.get(token, token).replace("(", "-lrb-").replace(")", "-rrb-")
    return token.lower().split()


def _is_other_punctuation(token: str, style: Style) -> bool:
    """Of any script, with joiners that stand outside a word."""
    if style == "version 1" or len(token) > 1 or token.isascii() or token in _SIGNS:
        return False
    if style == "scoring" and _SCORED_MARKS.match(token):
        return False
    return unicodedata.category(token)[0] in "PC"


def _characters(text: str, style: Style) -> list[str]:
    tokens: list[str] = []
    kept: set[int] = set()
    for word in text.lower().replace(SPACE_TOKEN, " ").split():
        if style == "training":
            shape = _shape_of(word := word.replace("’", "'"), style)
            kept = {found.start() for found in _KEPT_AMONG_CHARACTERS.finditer(shape)}
            kept |= {place for place, character in enumerate(shape) if character == "é"}
        characters = [
            found[0]
            for found in re.finditer("<unk>|.", word)
            if unicodedata.category(found[0][0])[0] not in "PC" or found.start() in kept
        ]
        if tokens and characters and not _UNSPACED_SCRIPTS.search(tokens[-1] + characters[0]):
            tokens.append(SPACE_TOKEN)
        tokens += characters
    return tokens


def _visible(character: str) -> str:
    """Joiners stay, and so do the vowel signs and digits of scripts such as Adlam."""
    in_a_script = (
        "\U00010000" <= character < "\U0001f000" and unicodedata.category(character)[0] in "MN"
    )
    return character if character in _JOINERS or in_a_script else _visible_in_version_1(character)


def _visible_in_version_1(character: str) -> str:
    """Control codes, emoji and some rare signs count as spaces, as they do in COCO's evaluation."""
    kind = unicodedata.category(character)[0]
    is_emoji = character > "\uffff" and kind != "L"
    return " " if kind == "C" or is_emoji or _IGNORED_SIGNS.match(character) else character


def _shape(character: str) -> str:
    """One letter and one digit stand for all outside ASCII, which keeps the rules short."""
    category = unicodedata.category(character)
    if character.isascii():
        return character
    if category[0] == "L" or category in ("Mn", "Mc"):
        return "é"
    return "0" if category == "Nd" else character


class _Translation(dict[int, str]):
    """A table for `str.translate` that fills itself as characters are met."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._replace(chr(code)))


_VISIBLE, _VISIBLE_1 = _Translation(_visible), _Translation(_visible_in_version_1)
_SHAPES = _Translation(_shape)
