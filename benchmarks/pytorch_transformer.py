"""The TF decoder and its beam search in PyTorch, written to be fast there.

Like ours, it projects an image's regions once for all of its captions and beams, multiplies no
padding, and keeps a key-value cache. Its attention is `scaled_dot_product_attention`.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from data_tools.text.vocabulary import NO_WORD, START


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.self_norm, self.image_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.self_input, self.self_output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.image_input, self.image_query = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.image_output = nn.Linear(width, width)
        self.mlp_input, self.mlp_output = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.heads, self.width, self.drop = heads, width, nn.Dropout(dropout)

    def split(self, x, groups):
        """As [parts, groups, heads, places, head width]."""
        shape = groups, -1, x.shape[-1] // self.width, self.heads, self.width // self.heads
        return x.reshape(shape).permute(2, 0, 3, 1, 4)

    def forward(self, x, image, rows, pad, unpad, cache=None):
        queries, keys, values = self.split(pad(self.self_input(self.self_norm(x))), rows)
        if cache is not None:
            keys, values = torch.cat([cache[0], keys], 2), torch.cat([cache[1], values], 2)
        seen = functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=cache is None
        )
        x = x + self.drop(self.self_output(unpad(seen.transpose(1, 2).reshape(-1, self.width))))
        (queries,) = self.split(pad(self.image_query(self.image_norm(x))), image.shape[1])
        seen = functional.scaled_dot_product_attention(queries, *image)
        x = x + self.drop(self.image_output(unpad(seen.transpose(1, 2).reshape(-1, self.width))))
        return x + self.drop(self.mlp_output(self.mlp_input(self.mlp_norm(x)).relu_())), (
            keys,
            values,
        )


class Transformer(nn.Module):
    """With the image's vector as the first input."""

    def __init__(self, features, region_width, vocabulary, width, depth, dropout=0.5):
        super().__init__()
        for name, size in (("feature", features), ("regions", region_width)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_divisor", torch.ones(size))
        column = torch.arange(width)
        angles = torch.arange(256)[:, None] * 1e4 ** -(column // 2 * 2 / width)
        self.register_buffer(
            "positions", torch.where(column % 2 > 0, angles.cos(), angles.sin()) / 2
        )
        self.image, self.embedding = nn.Linear(features, width), nn.Embedding(vocabulary, width)
        self.regions = nn.Sequential(nn.Linear(region_width, width), nn.ReLU(), nn.LayerNorm(width))
        heads = max(width // 64, 2)
        self.hidden = nn.ModuleList(Block(width, heads, dropout / 3) for _ in range(depth))
        self.last_norm, self.words = nn.LayerNorm(width), nn.Linear(width, vocabulary)
        self.drop = nn.Dropout(dropout)

    def named_like_ours(self):
        """Our name for each tensor, and whether ours is its transpose."""
        names = {
            "feature_mean": (self.feature_mean, False),
            "feature_divisor": (self.feature_divisor, False),
            "regions.mean": (self.regions_mean, False),
            "regions.divisor": (self.regions_divisor, False),
            "embedding": (self.embedding.weight, False),
        }
        ours = {
            "image": "image.pre-inject",
            "regions.0": "regions.linear",
            "regions.2": "regions.norm",
        }
        ours["last_norm"] = f"hidden.{len(self.hidden) - 1}.last_norm"
        for path, layer in self.named_modules():
            if (is_linear := isinstance(layer, nn.Linear)) or isinstance(layer, nn.LayerNorm):
                name = ours.get(path, path)
                names[f"{name}.{'kernel' if is_linear else 'scale'}"] = layer.weight, is_linear
                names[f"{name}.bias"] = layer.bias, False
        return names

    @torch.no_grad()
    def load(self, weights):
        for name, (tensor, transposed) in self.named_like_ours().items():
            tensor.copy_(torch.tensor(np.array(weights[name].T if transposed else weights[name])))
        return self

    def project(self, features, regions):
        first = self.image(self.drop((features - self.feature_mean) / self.feature_divisor))
        seen = self.regions(self.drop((regions - self.regions_mean) / self.regions_divisor))
        return first, [block.split(block.image_input(seen), len(seen)) for block in self.hidden]

    def loss(self, features, regions, targets):
        """For targets of [images, captions, steps]."""
        first, images = self.project(features, regions)
        first, targets = first.repeat_interleave(targets.shape[1], 0), targets.flatten(0, 1)
        inputs = functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=START)
        x = torch.cat([first[:, None], self.embedding(inputs)], 1)
        x = (4 * x + self.positions[: x.shape[1]]).flatten(0, 1)
        slots, is_real = len(x), functional.pad(targets != NO_WORD, (1, 0), value=True)
        real = is_real.flatten().nonzero()[:, 0]

        def pad(tokens):
            return tokens.new_zeros(slots, tokens.shape[1]).index_copy_(0, real, tokens)

        def unpad(padded):
            return padded.index_select(0, real)

        x = unpad(x)
        for block, image in zip(self.hidden, images, strict=True):
            x, _ = block(x, image, len(targets), pad, unpad)
        x = x.index_select(0, (real % is_real.shape[1]).nonzero()[:, 0])
        logits = self.words(self.drop(self.last_norm(x))).float()
        return functional.cross_entropy(logits, targets[targets != NO_WORD])

    def start(self, features, regions):
        first, images = self.project(features, regions)
        images = [image.contiguous() for image in images]
        return images, self.advance(images, [None] * len(images), first, 0)[0]

    def step(self, images, caches, words):
        caches, top = self.advance(images, caches, self.embedding(words), caches[0][0].shape[2])
        return caches, self.words(self.last_norm(top))

    def advance(self, images, caches, x, position):
        x, longer, same = 4 * x + self.positions[position], [], nn.Identity()
        for block, image, cache in zip(self.hidden, images, caches, strict=True):
            x, cache = block(x, image, len(x), same, same, cache)
            longer.append(cache)
        return longer, x

    def reorder(self, caches, rows):
        return [tuple(part.index_select(0, rows) for part in cache) for cache in caches]
