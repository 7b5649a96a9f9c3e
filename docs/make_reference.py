"""Write docs/api.md from the docstrings of the public API: python docs/make_reference.py"""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from itertools import pairwise
from pathlib import Path

MODULES = ("simnet.api", "simnet", "simnet.extend", "data_tools.metrics", "data_tools.tokenizer")
PAGE = Path(__file__).with_name("api.md")
OPENING = """# Python API reference

Later releases keep every name on this page working. All other names are internal. This page is
made from the docstrings by `just reference`.
"""
INTERNAL = {
    "Answerer": {"answer_all", "checkpoint", "framing", "logits"},
    "Captioner": {"attended_encoder", "load_encoders", "stream_with_features"},
    "Decoder": {"for_search", "mean_word", "read", "start_in_training"},
    "Decoding": {"search"},
    "Tokenizer": {
        *("continued", "decode_with_prefix", "encode_known", "id_of", "inventory", "load"),
        *("save", "special", "spell", "table", "until_end", "with_endings"),
    },
    "Scores": {"by_group"},
}


def signature(node):
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    return f"{node.name}({arguments}) -> {ast.unparse(node.returns)}"


def prose(text):
    """An example in a docstring becomes a block of code."""
    return re.sub(r"(?ms)^>>>.*", r"```pycon\n\g<0>\n```", text or "")


def members(name, node):
    """A line for each documented field, each key of a result, and each public method."""
    is_record = bool(node.bases) or name in (
        "Answer",
        "CaptionedImage",
        "DecoderSpec",
        "HeadSpec",
        "Caption",
        "Decoding",
        "Difference",
        "LayerSpec",
    )
    for part, following in pairwise([*node.body, None]):
        if isinstance(part, ast.AnnAssign) and is_record:
            note = following.value.value if isinstance(following, ast.Expr) else ""
            yield f"- `{ast.unparse(part)}` {' '.join(note.split())}".rstrip()
        elif isinstance(part, ast.FunctionDef) and not part.name.startswith("_"):
            is_overload = "overload" in map(ast.unparse, part.decorator_list)
            if not is_overload and part.name not in INTERNAL.get(name, ()):
                note = " ".join((ast.get_docstring(part) or "").split())
                yield f"- `{signature(part)}` {note}".rstrip()


def entry(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return [f"`{value!r}`"]
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    if isinstance(node, ast.FunctionDef):
        return [f"`{signature(node)}`", prose(ast.get_docstring(node))]
    return [prose(ast.get_docstring(node)), "\n".join(members(name, node))]


def reference():
    blocks, seen = [OPENING.strip()], set()
    for module in map(import_module, MODULES):
        blocks += [f"## `{module.__name__}`", module.__doc__.strip()]
        for name in sorted(set(module.__all__) - seen, key=lambda name: (name[0].isupper(), name)):
            blocks += [f"### `{name}`", *entry(name, getattr(module, name))]
            seen.add(name)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
