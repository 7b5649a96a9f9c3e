"""The metric `recall`: of the words that two or more references use, the share in the caption.

simnet evaluate --plugin docs/examples/word_recall.py --model checkpoints/finetune
"""

from collections import Counter

from simnet.extend import register_metric


@register_metric("recall")
def recall(caption, references):
    counts = Counter(word for reference in references for word in set(reference))
    agreed = {word for word, count in counts.items() if count > 1}
    return len(agreed & set(caption)) / max(len(agreed), 1)
