"""How captions are chosen. No JAX here: commands parse these."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated

from data_tools.errors import InputError, check_range
from simnet.config.settings import flag

MAX_BEAM_SIZE = 256
MAX_NEIGHBOURS = 1024


@dataclass(frozen=True)
class BeamConfig:
    beam_size: int = 3
    """Captions that are kept at each step. 1 is greedy."""
    length_penalty: float = 0.7
    """The final ranking divides by the length to this power. Higher gives longer captions."""
    word_bonus: float = 0.0
    """Added to the log probability for each word."""


@dataclass(frozen=True)
class GuidanceConfig:
    neighbours: int = 128
    """With an --index: how many similar training images predict an image's phrases."""
    guidance: float = 15.0
    """With an --index: scales the bonus that a caption gets for each predicted phrase."""
    consensus: float = 80.0
    """With an --index: the weight of agreement with those phrases in the final ranking."""
    repetition_penalty: float = 0.0
    """With guidance: what it costs to say a thing twice, as in "a bike on a bicycle"."""


@dataclass(frozen=True)
class JudgeConfig:
    judge_weight: float = 80.0
    """With a judge: the weight of the CIDEr that it predicts in the final ranking."""


@dataclass(frozen=True)
class CheckConfig:
    word_check: float = 0.0
    """What a word costs if the picture doesn't support it. Above 0, the model gets a word check."""


HELPER_SETTINGS = (*vars(GuidanceConfig()), *vars(JudgeConfig()), *vars(CheckConfig()))
"""Those that only a model with a guide or a reranker can use."""


@dataclass(frozen=True)
class SearchConfig(CheckConfig, JudgeConfig, GuidanceConfig, BeamConfig):
    """The search, for validation and as the saved model's default."""

    def __post_init__(self) -> None:
        check_range("--neighbours", self.neighbours, 1, MAX_NEIGHBOURS)
        check_range("--guidance", self.guidance, 0, 1e6)
        check_range("--consensus", self.consensus, 0, 1e6)
        check_range("--judge-weight", self.judge_weight, 0, 1e6)
        check_range("--word-check", self.word_check, 0, 1e3)
        check_range("--repetition-penalty", self.repetition_penalty, 0, 1e3)
        check_range("--beam-size", self.beam_size, 1, MAX_BEAM_SIZE)
        check_range("--length-penalty", self.length_penalty, -10, 10)
        check_range("--word-bonus", self.word_bonus, -100, 100)


@dataclass(frozen=True)
class Decoding:
    """How captions are chosen. None takes the model's own setting."""

    beam_size: int | None = None
    """Captions that are kept at each step. 1 is greedy."""
    length_penalty: float | None = None
    """The final ranking divides by the length to this power. Higher gives longer captions."""
    word_bonus: float | None = None
    """Added to the log probability for each word."""
    n_best: int = 1
    """Captions for each image. The beam widens to this many."""
    sample: bool = False
    """Draw each word at random, in place of searching."""
    temperature: float = 1.0
    """With --sample: below 1 is safer, and above 1 bolder."""
    top_k: int | None = None
    """With --sample: draw from this many likeliest words."""
    top_p: float = 1.0
    """With --sample: draw from the fewest likeliest words that hold this much probability."""
    seed: int = 0
    """Chooses the sampled words, and the resamples behind any intervals."""
    neighbours: int | None = None
    """If the model has an index: how many similar training images predict an image's phrases."""
    guidance: float | None = None
    """If it has one: scales the bonus that a caption gets for each predicted phrase."""
    consensus: float | None = None
    """If it has one: the weight of agreement with them in the final ranking."""
    repetition_penalty: float | None = None
    """With guidance: what it costs to say a thing twice, as in "a bike on a bicycle"."""
    judge_weight: float | None = None
    """If the model has a judge: the weight of the CIDEr that it predicts in the final ranking."""
    word_check: float | None = None
    """If the model has a word check: what a word costs if the picture doesn't support it."""
    prefix: str = ""
    """Every caption begins with these words. The model needn't know them."""
    prompt: str | None = None
    """What a vision-language model is asked about each image."""
    plain: bool = False
    """Search with a plain beam of 3, and with no guide and no reranker."""
    reranker: Annotated[tuple[str, ...], "repeatable"] = ()
    """Also rank the beam's captions with this reranker, which a --plugin registers."""

    def __post_init__(self) -> None:
        check_range("--n-best", self.n_best, 1, MAX_BEAM_SIZE)
        check_range("--temperature", self.temperature, 0.001, 1000)
        check_range("--top-k", self.top_k, 1)
        check_range("--top-p", self.top_p, 0, 1)
        check_range("--seed", self.seed, 0, 2**32 - 1)
        self.search(SearchConfig())
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, None, 1):
            raise InputError("--temperature, --top-k and --top-p are for sampling. Add --sample.")
        for name in (*asdict(SearchConfig()), "plain", "reranker"):
            if self.sample and getattr(self, name) != getattr(Decoding, name):
                raise InputError(f"{flag(name)} is for search, not for --sample.")
        for name in (*HELPER_SETTINGS, "reranker"):
            if self.plain and getattr(self, name):
                raise InputError(f"--plain has no use for {flag(name)}. Leave one of them out.")

    def search(self, default: SearchConfig) -> SearchConfig:
        default = SearchConfig() if self.plain else default
        given = {name: getattr(self, name) for name in asdict(default)}
        beam = replace(default, **{name: v for name, v in given.items() if v is not None})
        return replace(beam, beam_size=max(beam.beam_size, self.n_best))
