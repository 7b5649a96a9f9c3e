"""Aligning a candidate with a reference: list every possible match, then choose among them.

An alignment uses each word once. It should cover most words, then have the fewest chunks (runs
that are adjacent and in order in both captions), then the least distance between matched words.
Meteor looks for it with a beam search, and since the beam doesn't always find the best, its
scores can be had only by searching in the same order and settling ties in the same way.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int32, Int64
from numpy import ndarray

from data_tools.metrics.compiling import compiled
from data_tools.metrics.meteor.matchers import EXACT, PARAPHRASE, Links

_BEAM = 40
MATCHER_WEIGHTS = (1.0, 0.6, 0.8, 0.6)

# A match. Matches are listed under the reference word at which they start.
_START, _LENGTH, _REFERENCE_LENGTH, _MATCHER = range(4)
# A path of the search. After these fields, a bit for each candidate word says that it is taken.
_COST, _CHUNK_END, _RESUME, _TAKEN = range(4)
# The three aims are digits of one cost, so that paths are ranked by one comparison.
_PER_WORD, _PER_CHUNK = -(1 << 48), 1 << 32
_NONE = -1


class _Workspace(NamedTuple):
    """Arrays that serve one alignment after another."""

    matches: Int32[ndarray, "longest slots 4"]
    match_counts: Int64[ndarray, " longest"]
    present: Bool[ndarray, " phrases"]
    claims: Int64[ndarray, "2 longest"]
    paths: Int64[ndarray, "2 beam fields"]
    costs: Int64[ndarray, " beam"]
    steps: Int64[ndarray, "longest beam 2"]
    """For each reference word and path: the path that it continues, and the match that it takes."""


@compiled
def align(
    pairs: Int64[ndarray, "pairs 2"],
    starts: Int64[ndarray, " captions+1"],
    word_weights: Float64[ndarray, " tokens"],
    links: Links,
) -> Float64[ndarray, "pairs 4"]:
    """For each (candidate, reference): each one's matched weight, the matched words, the chunks."""
    longest = 0
    for caption in pairs.ravel():
        longest = max(longest, starts[caption + 1] - starts[caption])
    work = _Workspace(
        np.empty((longest, 8 * longest + 64, 4), np.int32),
        np.empty(longest, np.int64),
        np.zeros(links.starts.shape[1], np.bool_),
        np.empty((2, longest), np.int64),
        np.empty((2, _BEAM, _TAKEN + longest // 64 + 1), np.int64),
        np.empty(_BEAM, np.int64),
        np.empty((longest, _BEAM, 2), np.int64),
    )
    results = np.zeros((len(pairs), 4))
    for row in range(len(pairs)):
        own, other = starts[pairs[row, 0]], starts[pairs[row, 1]]
        candidate = links.phrase_at[own : starts[pairs[row, 0] + 1]]
        reference = links.phrase_at[other : starts[pairs[row, 1] + 1]]
        _list_matches(candidate, reference, links, work)
        path, chunks = _search(len(candidate), len(reference), work)
        results[row, 3] = chunks
        for position in range(len(reference) - 1, -1, -1):
            path, slot = work.steps[position, path]
            if slot != _NONE:
                start, length, reference_length, matcher = work.matches[position, slot]
                for token in range(own + start, own + start + length):
                    results[row, 0] += MATCHER_WEIGHTS[matcher] * word_weights[token]
                for token in range(other + position, other + position + reference_length):
                    results[row, 1] += MATCHER_WEIGHTS[matcher] * word_weights[token]
                results[row, 2] += length + reference_length
    return results


@compiled
def _list_matches(
    candidate: Int32[ndarray, "m lengths"],
    reference: Int32[ndarray, "n lengths"],
    links: Links,
    work: _Workspace,
) -> None:
    work.match_counts[:] = 0
    identical = len(candidate) == len(reference)
    for position in range(len(candidate)):
        identical = identical and candidate[position, 0] == reference[position, 0]
    for matcher in range(EXACT + 1 if identical else len(links.starts)):
        # The paraphrase table isn't symmetric, so it is asked about both captions.
        for from_reference in (True, False):
            if matcher == PARAPHRASE or not from_reference:
                source, target = (
                    (reference, candidate) if from_reference else (candidate, reference)
                )
                _follow_links(
                    source,
                    target,
                    from_reference,
                    matcher,
                    links.starts,
                    links.targets,
                    work.present,
                    work.matches,
                    work.match_counts,
                )


@compiled
def _follow_links(
    source: Int32[ndarray, "m lengths"],
    target: Int32[ndarray, "n lengths"],
    from_reference: bool,
    matcher: int,
    link_starts: Int64[ndarray, "matchers phrases+1"],
    link_targets: Int32[ndarray, " links"],
    present: Bool[ndarray, " phrases"],
    matches: Int32[ndarray, "longest slots 4"],
    match_counts: Int64[ndarray, " longest"],
) -> None:
    """List a match wherever a phrase of `source` is linked to one that `target` has."""
    lengths = source.shape[1] if matcher == PARAPHRASE else 1
    for there in range(len(target)):
        for span in range(lengths):
            present[target[there, span]] = True  # -1 marks the spare last place
    for here in range(len(source)):
        for length in range(1, lengths + 1):
            phrase = source[here, length - 1]
            if phrase == _NONE:
                continue
            for link in range(link_starts[matcher, phrase], link_starts[matcher, phrase + 1]):
                linked = link_targets[link]
                if not present[linked]:
                    continue
                for there in range(len(target)):
                    for span in range(1, lengths + 1):
                        if target[there, span - 1] != linked:
                            continue
                        position = here if from_reference else there
                        slot = match_counts[position]
                        if slot < matches.shape[1]:
                            match_counts[position] += 1
                            matches[position, slot, _START] = there if from_reference else here
                            matches[position, slot, _LENGTH] = span if from_reference else length
                            matches[position, slot, _REFERENCE_LENGTH] = (
                                length if from_reference else span
                            )
                            matches[position, slot, _MATCHER] = matcher
    for there in range(len(target)):
        for span in range(lengths):
            present[target[there, span]] = False


@compiled
def _search(candidate_length: int, reference_length: int, work: _Workspace) -> tuple[int, int]:
    """Walk along the reference. Returns the best last path, and its number of chunks."""
    matches, match_counts, _, claims, paths, costs, steps = work
    claims[:] = 0
    for position in range(reference_length):
        for slot in range(match_counts[position]):
            start = matches[position, slot, _START]
            for word in range(start, start + matches[position, slot, _LENGTH]):
                claims[0, word] += 1
            for word in range(position, position + matches[position, slot, _REFERENCE_LENGTH]):
                claims[1, word] += 1

    paths[0, 0] = 0
    paths[0, 0, _CHUNK_END] = _NONE
    width = 1
    for position in range(reference_length):
        now, then = position % 2, 1 - position % 2
        # A match that competes with no other is always taken.
        certain = match_counts[position] == 1
        if certain:
            start = matches[position, 0, _START]
            for word in range(start, start + matches[position, 0, _LENGTH]):
                certain &= claims[0, word] == 1
            for word in range(position, position + matches[position, 0, _REFERENCE_LENGTH]):
                certain &= claims[1, word] == 1
        kept = 0
        for path in range(width):
            cost, chunk_end = paths[now, path, _COST], paths[now, path, _CHUNK_END]
            if position < paths[now, path, _RESUME]:
                kept = _offer(costs, steps, position, kept, cost, path, _NONE)
                continue
            for slot in range(match_counts[position]):
                start, length = matches[position, slot, _START], matches[position, slot, _LENGTH]
                taken = 0
                for word in range(start, start + length):
                    taken |= paths[now, path, _TAKEN + (word >> 6)] >> (word & 63) & 1
                if taken:
                    continue
                # Meteor's search counts the words of an inexact match by half, rounded down.
                if matches[position, slot, _MATCHER] == EXACT:
                    words = 2
                else:
                    words = length // 2 + matches[position, slot, _REFERENCE_LENGTH] // 2
                breaks = chunk_end != _NONE and start != chunk_end
                new = cost + words * _PER_WORD + breaks * _PER_CHUNK
                kept = _offer(costs, steps, position, kept, new, path, slot)
                cost += abs(position - start)  # as in Meteor, the later choices pay for it
            if not certain:
                cost += (chunk_end != _NONE) * _PER_CHUNK
                kept = _offer(costs, steps, position, kept, cost, path, _NONE)
        for rank in range(kept):
            path, slot = steps[position, rank, 0], steps[position, rank, 1]
            for field in range(paths.shape[2]):
                paths[then, rank, field] = paths[now, path, field]
            paths[then, rank, _COST] = costs[rank]
            if slot != _NONE:
                start, length = matches[position, slot, _START], matches[position, slot, _LENGTH]
                paths[then, rank, _CHUNK_END] = start + length
                paths[then, rank, _RESUME] = position + matches[position, slot, _REFERENCE_LENGTH]
                for word in range(start, start + length):
                    paths[then, rank, _TAKEN + (word >> 6)] |= 1 << (word & 63)
            elif position >= paths[then, rank, _RESUME]:
                paths[then, rank, _CHUNK_END] = _NONE
        width = kept

    last = paths[reference_length % 2]
    best = 0
    for path in range(width):
        costs[path] = last[path, _COST] + (last[path, _CHUNK_END] != _NONE) * _PER_CHUNK
        if costs[path] < costs[best]:
            best = path
    return best, costs[best] % -_PER_WORD // _PER_CHUNK


@partial(compiled, inline="always")
def _offer(
    costs: Int64[ndarray, " beam"],
    steps: Int64[ndarray, "longest beam 2"],
    position: int,
    kept: int,
    cost: int,
    path: int,
    slot: int,
) -> int:
    """Put a step among the best so far, behind any of equal cost. Returns how many are kept."""
    rank = kept
    while rank > 0 and costs[rank - 1] > cost:
        if rank < _BEAM:
            costs[rank] = costs[rank - 1]
            steps[position, rank, 0] = steps[position, rank - 1, 0]
            steps[position, rank, 1] = steps[position, rank - 1, 1]
        rank -= 1
    if rank < _BEAM:
        costs[rank], steps[position, rank, 0], steps[position, rank, 1] = cost, path, slot
    return min(kept + 1, _BEAM)
