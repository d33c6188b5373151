"""Applies logits processors and stopping criteria to NumPy arrays.

transformers' own copy every score several times, and do so on PyTorch's threads, which then spin on
the cores that the next step needs. So the common ones are written again here, to work in place. Any
other, a subclass included, is called as transformers would call it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from numpy.lib.stride_tricks import sliding_window_view

from gemmsmith._arrays import Array

# Takes the sequences so far, and changes the scores of their next tokens or returns new ones.
Process = Callable[[Array, Array], Array | None]


def _ids(tokens: Any) -> Array:
    return np.array(torch.as_tensor(tokens).tolist(), np.int64).reshape(-1)


def _forbid(tokens: Any, when: Callable[[int], bool]) -> Process:
    """`when` takes the length of the sequences."""
    ids = _ids(tokens)

    def process(sequences: Array, scores: Array) -> None:
        if when(sequences.shape[1]):
            scores[:, ids[(ids >= 0) & (ids < scores.shape[1])]] = -np.inf

    return process


def _force(tokens: Any, length: int) -> Process:
    ids = _ids(tokens)

    def process(sequences: Array, scores: Array) -> None:
        if sequences.shape[1] == length:
            scores[:] = -np.inf
            scores[:, ids] = 0

    return process


def _forbid_repeats(size: int, sequences: Array, scores: Array) -> None:
    if (length := sequences.shape[1]) >= size:
        grams = sliding_window_view(sequences, size, axis=1)
        same_start = (grams[..., :-1] == sequences[:, None, length + 1 - size :]).all(-1)
        rows, starts = np.nonzero(same_start & (grams[..., -1] < scores.shape[1]))
        scores[rows, grams[rows, starts, -1]] = -np.inf


def _penalize_repeats(penalty: float, skipped: int, sequences: Array, scores: Array) -> None:
    seen = sequences[:, skipped:]
    rows, places = np.nonzero(seen < scores.shape[1])
    old = scores[rows, seen[rows, places]]
    scores[rows, seen[rows, places]] = np.where(old < 0, old * penalty, old / penalty)


def _divide(temperature: float, _: Array, scores: Array) -> None:
    scores /= temperature


def _keep_top_k(count: int, filler: float, _: Array, scores: Array) -> None:
    cut = max(scores.shape[1] - count, 0)
    scores[scores < np.partition(scores, cut, axis=1)[:, cut, None]] = filler


def _keep_top_p(share: float, fewest: int, _: Array, scores: Array) -> None:
    for row in scores:
        # After top-k there are few to sort.
        if len(left := np.flatnonzero(row != -np.inf)):
            order = left[np.argsort(row[left])]
            weights = np.exp(row[order] - row[order[-1]]).cumsum(dtype=np.float64)
            row[order[:-fewest][weights[:-fewest] <= (1 - share) * weights[-1]]] = -np.inf


def _rewritten(p: Any) -> Process | None:
    kind, t = type(p), transformers
    if kind is t.MinLengthLogitsProcessor:
        return _forbid(p.eos_token_id, lambda length: length < p.min_length)
    if kind is t.MinNewTokensLengthLogitsProcessor:
        return _forbid(p.eos_token_id, lambda n: n - p.prompt_length_to_skip < p.min_new_tokens)
    if kind is t.SuppressTokensLogitsProcessor:
        return _forbid(p.suppress_tokens, lambda _: True)
    if kind is t.SuppressTokensAtBeginLogitsProcessor:
        return _forbid(p.begin_suppress_tokens, lambda length: length == p.begin_index)
    if kind is t.ForcedBOSTokenLogitsProcessor:
        return _force(p.bos_token_id, 1)
    if kind is t.ForcedEOSTokenLogitsProcessor:
        return _force(p.eos_token_id, p.max_length - 1)
    if kind is t.NoRepeatNGramLogitsProcessor:
        return partial(_forbid_repeats, p.ngram_size)
    if kind is t.RepetitionPenaltyLogitsProcessor and not torch.is_tensor(p.prompt_ignore_length):
        return partial(_penalize_repeats, p.penalty, p.prompt_ignore_length or 0)
    if kind is t.TemperatureLogitsWarper:
        return partial(_divide, p.temperature)
    if kind is t.TopKLogitsWarper:
        return partial(_keep_top_k, p.top_k, p.filter_value)
    if kind is t.TopPLogitsWarper and p.filter_value == -np.inf:
        return partial(_keep_top_p, p.top_p, p.min_tokens_to_keep)
    return None


def _in_pytorch(processor: Any, device: torch.device, sequences: Array, scores: Array) -> Array:
    given = torch.tensor(sequences, device=device), torch.from_numpy(scores).to(device)
    # It may keep what it took or gave, which the next processor must then not change.
    return np.array(processor(*given).float().numpy(force=True), order="C")


class Processors:
    def __init__(self, processors: Sequence[Any], device: torch.device) -> None:
        self._steps = [_rewritten(p) or partial(_in_pytorch, p, device) for p in processors]

    def __call__(self, sequences: Array, scores: Array) -> Array:
        """It may overwrite `scores`."""
        for step in self._steps:
            if (new := step(sequences, scores)) is not None:
                scores = new
        return scores


class Criteria:
    def __init__(self, criteria: Sequence[Any], device: torch.device) -> None:
        lengths = [c for c in criteria if type(c) is transformers.MaxLengthCriteria]
        ends = [c for c in criteria if type(c) is transformers.EosTokenCriteria]
        self._longest = min((c.max_length for c in lengths), default=np.inf)
        self._ends = np.array([end for c in ends for end in _ids(c.eos_token_id)], np.int64)
        self._others = [c for c in criteria if not any(c is known for known in lengths + ends)]
        self._device = device

    def __call__(self, sequences: Array, scores: tuple[torch.Tensor, ...] | None) -> Array:
        """Whether each sequence is finished."""
        done: Array = (sequences[:, -1:] == self._ends).any(1)
        done |= sequences.shape[1] >= self._longest
        for criterion in self._others:
            verdict = criterion(torch.tensor(sequences, device=self._device), scores)
            done |= torch.as_tensor(verdict).bool().numpy(force=True)
        return done
