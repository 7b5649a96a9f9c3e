"""A command's flags and its --help, made from the fields of its config and their docstrings."""

import argparse
import inspect
import textwrap
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache, partial
from typing import Any, Literal, NoReturn, get_args, get_origin

from data_tools.errors import InputError
from simnet.config.layering import load_plugins, preset_of
from simnet.config.settings import (
    CommandConfig,
    Setting,
    Settings,
    describe_settings,
    flag,
    parse_word,
    settings_of,
    without_none,
)


def typed_settings(command: str, kind: type[CommandConfig], arguments: Sequence[str]) -> Settings:
    """Only what was typed. With --help, this prints it and exits."""
    early = _Parser(command)
    for name in ("config", "plugin"):
        _add_flag(early, name, describe_settings(kind)[name])
    kind = load_plugins(kind, vars(early.parse_known_args(arguments)[0]))
    parser = _parser(command, kind, with_help=bool({"-h", "--help"} & set(arguments)))
    typed, unknown = parser.parse_known_intermixed_args(list(map(_with_dashes, arguments)))
    if unknown:
        nearest = get_close_matches(unknown[0], map(flag, describe_settings(kind)), 1)
        advice = f"Did you mean {nearest[0]}?" if nearest else "--help lists the flags."
        raise InputError(f"simnet {command} doesn't take {unknown[0][:80]!r}. {advice}")
    return vars(typed)


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, **options: Any) -> None:
        super().__init__(
            prog=f"simnet {command}",
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            add_help=False,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="")  # argparse's own hides a failure to write


def _parser(command: str, kind: type[CommandConfig], with_help: bool) -> _Parser:
    settings = {n: s for n, s in describe_settings(kind).items() if "stored" not in s.marks}
    positional = [name.upper() for name, each in settings.items() if "positional" in each.marks]
    about = inspect.getdoc(kind) or ""
    if kind.EXAMPLE:
        about += "\n\nFor example:\n" + textwrap.indent(kind.EXAMPLE, "  ")
    usage = " ".join(["%(prog)s", *positional, "[FLAGS]"])
    parser = _Parser(command, usage=usage, description=about)
    defaults = settings_of(kind()) | preset_of(kind, {}) if with_help else {}
    group = cache(parser.add_argument_group)
    for name in dict.fromkeys([*kind.COMMON, *settings]):
        owner = settings[name].owner
        if name in kind.COMMON:
            title = "The flags that most people need"
        else:
            title = "More flags" if owner is kind else str(owner.__doc__).split(". ")[0].strip(".")
        text = _help(name, owner, defaults[name]) if with_help else None
        _add_flag(group(title), name, settings[name], help=text)
    group("More flags").add_argument("-h", "--help", action="help", help="Show this text.")
    return parser


def _add_flag(parser: Any, name: str, setting: Setting, **options: Any) -> None:
    hint = without_none(setting.hint)
    if hint is bool:
        parser.add_argument(flag(name), action=argparse.BooleanOptionalAction, **options)
        return
    is_list = get_origin(hint) is tuple
    item = get_args(hint)[0] if is_list else hint
    is_choice = get_origin(item) is Literal
    shown = "|".join(map(str, get_args(item))) if is_choice else item.__name__.upper()
    options |= {"type": partial(parse_word, hint=item), "metavar": shown}
    if "positional" in setting.marks:
        # As `str`, since argparse would otherwise convert its own mark for an absent value.
        options |= {"type": str, "metavar": name.upper()}
        parser.add_argument(name, nargs="*" if is_list else "?", **options)
    elif "repeatable" in setting.marks:
        parser.add_argument(flag(name), action="append", **options)
    elif is_list:
        parser.add_argument(flag(name), action="extend", nargs="*", **options)
    else:
        parser.add_argument(flag(name), **options)


def _help(name: str, owner: type, default: Any) -> str:
    text = next((found[name] for base in owner.__mro__ if name in (found := _field_docs(base))), "")
    if default is not None and default is not False and default not in ("", ()):
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text += f" Default: {shown}"
    return text.replace("%", "%%")


@cache
def _field_docs(kind: type) -> dict[str, str]:
    import docstring_parser

    fields = docstring_parser.parse_from_object(kind).params
    return {each.arg_name: each.description or "" for each in fields}


def _with_dashes(argument: str) -> str:
    """--hidden_size is --hidden-size."""
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if argument.startswith("--") else argument
