"""The base model's own subwords, which keep capitals and punctuation and can spell any text."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tokenizers

from data_tools.errors import InputError, check_range
from data_tools.features.cache import digest_files
from data_tools.text.vocabulary import MAX_LENGTH, TextConfig
from simnet.encoders.hub import is_hub_name
from simnet.encoders.weights import HUB_FILE
from simnet.models.tokenizers import ImageCaptions, SpecialIds, Tokenizer
from simnet.models.vlm.base_model import TOKENIZER_FILE, BaseModel

_START, _END = "<|im_start|>", "<end_of_utterance>"
_AROUND_IMAGE = "<fake_token_around_image>"
_MOST_TOKENS = 4 * MAX_LENGTH


@dataclass(frozen=True)
class SubwordTokenizer(Tokenizer):
    base: BaseModel
    max_length: int

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.base.text.vocab_size

    @property
    def start(self) -> int:  # type: ignore[override]
        """The decoder reads the prompt's last token in its place, which a caption may use too."""
        return self._special_id(_START)

    @property
    def end(self) -> int:  # type: ignore[override]
        return self._special_id(_END)

    @cached_property
    def special(self) -> SpecialIds:
        added = self._of_text.get_added_tokens_decoder()
        unused = range(self._of_text.get_vocab_size(), self.size)
        banned = [n for n, token in added.items() if token.special and n != self.end]
        return SpecialIds(self.start, self.end, (*sorted(banned), *unused))

    @property
    def inventory(self) -> Hashable:
        return self.base.name

    def encode(self, caption: str) -> list[int]:
        return self._ids(f" {' '.join(caption.split())}")

    def decode(self, ids: Sequence[int]) -> str:
        """On one line."""
        return " ".join(self._of_text.decode(list(ids)).split())

    def id_of(self, word: str) -> int | None:
        return ids[0] if len(ids := self.encode(word)) == 1 else None

    def around_image(self, prompt: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The ids before the image's tokens and after them, as SmolVLM's chat template has them."""
        if len(asked := self._ids(prompt)) > _MOST_TOKENS:
            raise InputError(f"--prompt has {len(asked):,} tokens. The limit is {_MOST_TOKENS:,}.")
        marked = _read(self.base.file(TOKENIZER_FILE), keeps_text=False)
        before, after = (
            marked.encode(text, add_special_tokens=False).ids
            for text in (f"{_START}User:{_AROUND_IMAGE}<global-img>", f"{_END}\nAssistant:")
        )
        return tuple(before), (self._special_id(_AROUND_IMAGE), *asked, *after)

    def save(self) -> dict[str, Any]:
        return {"tokenizer": {"max_length": self.max_length, "base": _digests(self.base)}}

    @cached_property
    def _of_text(self) -> tokenizers.Tokenizer:
        return _read(self.base.file(TOKENIZER_FILE), keeps_text=True)

    def _ids(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # the library refuses lone surrogates
        return self._of_text.encode(text, add_special_tokens=False).ids

    def _special_id(self, token: str) -> int:
        if (number := self._of_text.token_to_id(token)) is None:
            raise InputError(f"{self.base.name} has no token {token}, which SmolVLM's chats need.")
        return number


@dataclass(frozen=True)
class SubwordKind:
    base: BaseModel

    def fit(self, captions: ImageCaptions, text: TextConfig) -> SubwordTokenizer:
        """With room for each training caption that has at most --max-length words."""
        encode = SubwordTokenizer(self.base, _MOST_TOKENS).encode
        lengths = (
            len(encode(caption))
            for image in zip(*captions, strict=True)
            for caption, words in zip(*image, strict=True)
            if len(words) <= text.max_length
        )
        return SubwordTokenizer(self.base, min(max([*lengths, text.max_length]), _MOST_TOKENS))

    def load(self, document: Mapping[str, Any], text: TextConfig) -> SubwordTokenizer:
        stored = document["tokenizer"]
        if stored["base"] != _digests(self.base):
            raise InputError(f"the files in {self.base.name} have changed since it was trained")
        check_range("max_length", stored["max_length"], 1, _MOST_TOKENS)
        return SubwordTokenizer(self.base, stored["max_length"])


def _digests(base: BaseModel) -> list[str]:
    """A hub id's commit stands for its files, and a folder's path doesn't."""
    names = () if is_hub_name(base.name) else (TOKENIZER_FILE, HUB_FILE)
    return digest_files([base.file(name) for name in names])


def _read(path: Path, keeps_text: bool) -> tokenizers.Tokenizer:
    return _read_version(path, path.stat().st_mtime_ns, keeps_text)


@cache
def _read_version(path: Path, changed_at: int, keeps_text: bool) -> tokenizers.Tokenizer:
    """With `keeps_text`, a special token's spelling is text like any other."""
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Replace it with a whole copy.") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = keeps_text
    return tokenizer
