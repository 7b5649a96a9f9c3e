"""COCO's seven metrics, as entries of the registry."""

from data_tools.metrics.bleu import Bleu
from data_tools.metrics.cider import Cider
from data_tools.metrics.frequencies import count_frequencies
from data_tools.metrics.inputs import Submission
from data_tools.metrics.meteor.metric import Meteor
from data_tools.metrics.metric import Metric, on_every_core
from data_tools.metrics.rouge import Rouge
from data_tools.metrics.significance import Statistics


def _bleu(submission: Submission) -> Statistics:
    return on_every_core(Bleu(submission.corpus).statistics, submission.comparisons)


def _meteor(submission: Submission) -> Statistics:
    meteor = Meteor(submission.corpus, "paraphrases")
    return on_every_core(meteor.statistics, submission.comparisons)


def _rouge(submission: Submission) -> Statistics:
    return on_every_core(Rouge(submission.corpus).statistics, submission.comparisons)


def _cider(submission: Submission) -> Statistics:
    corpus, frequencies = submission.corpus, submission.truth.frequencies
    if frequencies is None:
        frequencies = count_frequencies(corpus, submission.reference_starts)
    return on_every_core(Cider(corpus, frequencies).statistics, submission.comparisons)


STANDARD = (
    Metric(Bleu.names, _bleu, Bleu.values),
    Metric(Meteor.names, _meteor, Meteor.values, needs_english=True),
    Metric(Rouge.names, _rouge, Rouge.values),
    Metric(Cider.names, _cider, Cider.values),
)
