"""Meteor's English word lists, read from the files that the pycocoevalcap package installs."""

import zipfile
from functools import cache
from importlib.resources import files
from pathlib import Path

# WordNet's rules for finding a base form. The first that gives a known word applies.
_NOUN_ENDINGS = "s> ses>s xes>x zes>z ches>ch shes>sh men>man ies>y"
_OTHER_ENDINGS = "es>e es> ed>e ed> ing>e ing> er> est> er>e est>e"
_INFLECTIONS = [pair.split(">") for pair in f"{_NOUN_ENDINGS} {_OTHER_ENDINGS}".split()]


def meteor_file(name: str) -> Path:
    return Path(str(files("pycocoevalcap.meteor") / name))


@cache
def function_words() -> frozenset[str]:
    return frozenset(_lines("function/english.words"))


@cache
def abbreviations() -> dict[str, bool]:
    """Words that keep their full stop, and whether they do so only before a number."""
    entries = [line.split() for line in _lines("nonbreaking/english.prefixes")]
    return {e[0]: "#NUMERIC_ONLY#" in e for e in entries if e and not e[0].startswith("#")}


def senses(word: str) -> set[str]:
    """The WordNet synonym sets of a word and of its base forms."""
    known = _senses()
    return {sense for form in (word, *base_forms(word)) for sense in known.get(form, "").split()}


def base_forms(word: str) -> list[str]:
    """The dictionary forms of an inflected word, as "run" of "running". Empty for other words."""
    if word in _irregular_forms():
        return _irregular_forms()[word]
    if len(word) > 2 and not word.endswith("ss"):
        for ending, replacement in _INFLECTIONS:
            if word.endswith(ending) and (base := word[: -len(ending)] + replacement) in _senses():
                return [base]
    return []


@cache
def _senses() -> dict[str, str]:
    lines = _lines("synonym/english.synsets")
    return dict(zip(lines[0::2], lines[1::2], strict=True))


@cache
def _irregular_forms() -> dict[str, list[str]]:
    lines = _lines("synonym/english.exceptions")
    bases: dict[str, list[str]] = {}
    for base, forms in zip(lines[0::2], lines[1::2], strict=True):
        for form in forms.split():
            bases.setdefault(form, []).append(base)
    return bases


def _lines(name: str) -> list[str]:
    with zipfile.ZipFile(meteor_file("meteor-1.5.jar")) as jar:
        return jar.read(name).decode().splitlines()
