"""The same tower, head and beam search in PyTorch, written to be fast there.

The tests use it too, as outside truth for the tower's values and gradients.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from data_tools.text.vocabulary import END, NO_WORD, START, UNKNOWN


class Tower(nn.Module):
    """Stacked recurrent layers, with the image as the first input."""

    def __init__(self, features, vocabulary, width, depth, dropout=0.5, cell=nn.LSTM):
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.image = nn.Linear(features, width)
        self.embedding = nn.Embedding(vocabulary, width)
        self.recurrent = cell(width, width, depth, dropout=dropout if depth > 1 else 0)
        self.dropout = nn.Dropout(dropout)
        self.words = nn.Linear(width, vocabulary)

    def named_like_ours(self):
        """Our name for each tensor, and whether ours is its transpose."""
        names = {
            "feature_mean": (self.mean, False),
            "feature_divisor": (self.deviation, False),
            "embedding": (self.embedding.weight, False),
        }
        for name, dense in (("image.pre-inject", self.image), ("words", self.words)):
            names |= {f"{name}.kernel": (dense.weight, True), f"{name}.bias": (dense.bias, False)}
        for depth, (inputs, recurrent, bias, _) in enumerate(self.recurrent.all_weights):
            names[f"hidden.{depth}.input.kernel"] = inputs, True
            names[f"hidden.{depth}.input.bias"] = bias, False
            names[f"hidden.{depth}.recurrent"] = recurrent, True
        return names

    @torch.no_grad()
    def load(self, weights):
        for name, (tensor, transposed) in self.named_like_ours().items():
            tensor.copy_(torch.tensor(np.array(weights[name].T if transposed else weights[name])))
        for *_, second_bias in self.recurrent.all_weights:
            second_bias.zero_()
        return self

    def project(self, features):
        return self.image(self.dropout((features - self.mean) / self.deviation))[None]

    def forward(self, features, targets):
        """The top layer as [steps, rows, width], for targets of [steps, rows]."""
        inputs = functional.pad(targets[:-1].clamp(min=0), (0, 0, 1, 0), value=START)
        return self.recurrent(torch.cat([self.project(features), self.embedding(inputs)]))[0][1:]

    def loss(self, features, targets):
        logits = self.words(self.dropout(self(features, targets))).flatten(0, 1).float()
        return functional.cross_entropy(logits, targets.flatten(), ignore_index=NO_WORD)

    def start(self, features):
        return None, self.recurrent(self.project(features))[1]

    def step(self, context, state, words):
        top, state = self.recurrent(self.embedding(words[None]), state)
        return state, self.words(top[0])

    def reorder(self, state, rows):
        return tuple(part[:, rows] for part in state)


class SimilarityNetwork(nn.Module):
    """With the default reading of a tower: the mean of its top layer."""

    def __init__(self, tower, head_size, metrics):
        super().__init__()
        self.tower = tower
        inputs = 1 + 2 * tower.embedding.embedding_dim
        self.head = nn.Sequential(
            nn.Linear(inputs, head_size), nn.Sigmoid(), nn.Linear(head_size, metrics), nn.Sigmoid()
        )

    def read(self, features, targets):
        real = (targets != NO_WORD).float()
        return (self.tower(features, targets) * (real / real.sum(0))[:, :, None]).sum(0)

    def loss(self, features, targets, other_features, other_targets, cos, psi):
        readings = self.read(features, targets), self.read(other_features, other_targets)
        return functional.mse_loss(self.head(torch.hstack([cos[:, None], *readings])).float(), psi)

    def loss_in_one_pass(self, features, targets, other_features, other_targets, cos, psi):
        """Larger products, but the shorter captions are padded to the others' length."""
        both = nn.utils.rnn.pad_sequence([targets, other_targets], padding_value=NO_WORD)
        readings = self.read(torch.cat([features, other_features]), both.flatten(1)).chunk(2)
        return functional.mse_loss(self.head(torch.hstack([cos[:, None], *readings])).float(), psi)


@torch.inference_mode()
def beam_search(tower, features, beam_size, max_length, *regions):
    """Each image's best words. It begins with one beam, and ends when all beams have."""
    images, device = len(features), features.device
    image = torch.arange(images, device=device)[:, None]
    context, state = tower.start(features, *regions)
    last = torch.full((images, 1), START, device=device)
    scores = torch.zeros(images, 1, device=device)
    words = last.new_zeros(images, 1, 0)
    for position in range(max_length):
        state, logits = tower.step(context, state, last.view(-1))
        gains = logits.float().log_softmax(1)
        gains[:, [START, UNKNOWN] if position else [START, UNKNOWN, END]] = -torch.inf
        gains, choices = (each.view(images, -1, beam_size) for each in gains.topk(beam_size))
        ended = (last == END)[:, :, None]
        only_itself = torch.tensor([0] + [-torch.inf] * (beam_size - 1), device=device)
        totals = scores[:, :, None] + torch.where(ended, only_itself, gains)
        scores, places = totals.flatten(1).topk(beam_size)
        parents = places // beam_size
        rows = (image * last.shape[1] + parents).view(-1)
        last = choices.masked_fill(ended, END).flatten(1).gather(1, places)
        words = torch.cat([words[image, parents], last[:, :, None]], dim=2)
        if (last == END).all():
            break
        state = tower.reorder(state, rows)
    best = (scores - 1e4 * (last != END)).argmax(1)
    return words[image[:, 0], best].tolist()
