"""A model's lower-case words, as a sentence for people to read."""

import re

_ARTICLE = re.compile(r"(?<!\S)an? (?=([a-z]+))")
_VOWEL_SOUND = re.compile(
    r"hour|honest|hono|heir|(?!eu|ewe|one$|once$|unan|uni(?![mn]|de)|u[kfstr][aeiou])[aeiou]"
)
# After these, "a" is the letter. A short word may be spelled out, as in "an rv".
_NO_NOUNS = frozenset({"and", "are", "at", "in", "is", "of", "on", "or"})
_SPELLED_OUT = re.compile(r"[a-z]|[^aeiouy]+|x.*|herb.*|suv|usb?|uk|led|mri|fbi")


def with_right_articles(words: str) -> str:
    """English has "an" before the sound of a vowel."""

    def article(found: re.Match[str]) -> str:
        if found[1] in _NO_NOUNS or _SPELLED_OUT.fullmatch(found[1]):
            return found[0]
        return "an " if _VOWEL_SOUND.match(found[1]) else "a "

    return _ARTICLE.sub(article, words)


def with_capital(text: str) -> str:
    return text[:1].title() + text[1:]


def with_full_stop(text: str) -> str:
    """Scripts without capitals have full stops of their own, or none."""
    return f"{text}." if text[-1:].isalnum() and _has_case(text) else text


def _has_case(text: str) -> bool:
    letters = [letter for letter in text if letter.isalpha()]
    return 2 * sum(letter.upper() != letter.lower() for letter in letters) > len(letters)
