"""How well each metric agrees with people: Kendall's τ against Flickr8k's expert ratings.

python -m benchmarks.human_agreement --flickr8k FOLDER
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.stats import kendalltau

from data_tools.features.files import FeatureFile
from data_tools.metrics import score
from simnet.saved.models import read_model
from simnet.stages.image_text import cosines


@dataclass(frozen=True)
class Config:
    flickr8k: Path = Path("../shared/data/flickr8k")
    """The folder with Flickr8k.token.txt and ExpertAnnotations.txt."""
    features: Path | None = None
    """SigLIP's features of its images. They add the image-text score."""
    judge: Path | None = None
    """A run of pretrain on those features. It adds its judge's score."""


def read_rows(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text("utf-8").splitlines()]


def tau_c(values: Float[ndarray, " captions"], ratings: Int[ndarray, "captions raters"]) -> float:
    """Each person's rating is one observation."""
    return kendalltau(values.repeat(ratings.shape[1]), ratings.ravel(), variant="c").statistic


def main(config: Config) -> None:
    # Ratings name a caption by its id, "image.jpg#2", which a data set's examples don't keep.
    texts = dict(read_rows(config.flickr8k / "Flickr8k.token.txt"))
    rated = read_rows(config.flickr8k / "ExpertAnnotations.txt")
    candidates, references = {}, {}
    for row, (image, caption_id, *_) in enumerate(rated):
        own_ids = [f"{image}#{number}" for number in range(5)]
        candidates[row] = texts[caption_id]
        references[row] = [texts[each] for each in own_ids if each != caption_id]
    ratings = np.array([row[2:] for row in rated], int)
    scores = score(candidates, references).per_image()
    if config.features:
        images = FeatureFile(config.features).read([image for image, *_ in rated]).values
        for row, cosine in enumerate(cosines(images, list(candidates.values()))):
            scores[row]["image_text"] = cosine
    if config.judge:
        model, asked = read_model(config.judge), [[text] for text in candidates.values()]
        for row, (judged,) in enumerate(model.parts["judge"].score(model.see(images), asked)):
            scores[row]["judge"] = judged

    is_own = np.array([len(each) < 5 for each in references.values()])
    print(f"{len(rated):,} rated captions, of which {is_own.sum()} are the image's own\n")
    print("| Metric | τ-c | τ-c without own captions | τ-b on mean ratings |\n|---|---|---|---|")
    for name in scores[0]:
        values = np.array([scores[row][name] for row in candidates])
        taus = (
            tau_c(values, ratings),
            tau_c(values[~is_own], ratings[~is_own]),
            kendalltau(values, ratings.mean(axis=1), variant="b").statistic,
        )
        print(f"| {name} |", *(f"{tau:.3f} |" for tau in taus))


if __name__ == "__main__":
    main(tyro.cli(Config, description=__doc__))
