"""All that is wrong with a data set, gathered so that a user can mend it in one go."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from data_tools.errors import InputError


class NoCaptionsError(InputError):
    """A file is sound, but no captions are found in it. In a folder, another may have them."""


@dataclass
class Findings:
    """Each kind of fault, with the lines or images that have it."""

    warnings: dict[str, list[str]] = field(default_factory=dict)
    """What was left out or repaired. Work can go on."""
    errors: dict[str, list[str]] = field(default_factory=dict)
    """What only the user can settle."""
    split_doubts: dict[str, list[str]] = field(default_factory=dict)
    """What looks like a split and can't be used. These are warnings if splits are drawn."""
    languages: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each field that names the captions' language, how often it has each value."""
    unmatched: list[str] = field(default_factory=list)
    """The values that files have in place of those that --where asks for."""
    stated_splits: frozenset[str] = frozenset()
    read: list[Path] = field(default_factory=list)
    """Annotation files and lists. A folder stands for the text files beside its images."""
    passed_over: list[Path] = field(default_factory=list)

    def warn(self, fault: str, case: str) -> None:
        self.warnings.setdefault(fault, []).append(case)

    def refuse(self, fault: str, case: str) -> None:
        self.errors.setdefault(fault, []).append(case)

    def doubt_splits(self, fault: str, case: str) -> None:
        self.split_doubts.setdefault(fault, []).append(case)

    def note_literal(self, consequence: str) -> None:
        fault = "--literal is on, as for every run of format version 1 (--no-literal turns it off)"
        self.warnings[fault] = list(dict.fromkeys([*self.warnings.get(fault, []), consequence]))

    def absorb(self, other: "Findings") -> None:
        for kind in ("warnings", "errors", "split_doubts"):
            for fault, cases in getattr(other, kind).items():
                getattr(self, kind).setdefault(fault, []).extend(cases)
        for name, counts in other.languages.items():
            self.languages[name] += counts
        self.unmatched += other.unmatched


def describe(faults: Mapping[str, list[str]], most: int | None = None) -> tuple[str, ...]:
    """One message for each kind of fault, which names up to `most` of its cases."""
    return tuple(f"{fault}: {enumerate_cases(cases, most)}" for fault, cases in faults.items())


def enumerate_cases(cases: list[str], most: int | None) -> str:
    distinct = list(dict.fromkeys(cases))
    shown = distinct[:most]
    hidden = len(distinct) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "")
