"""Greedy, sampled and beam searches that choose the tokens that transformers' own would."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gemmsmith._arrays import Array
from gemmsmith._torch.generation.decoding import Scores
from gemmsmith._torch.generation.processors import Criteria, Processors
from gemmsmith._torch.generation.pytorch_steps import Steps

# What transformers adds to a score to take it out of the running.
_OUT = np.float32(-1e9)
# The best of each of this many parts of a row bounds its top scores from below. More parts leave
# fewer scores to sort, and these still cost about one pass.
_PARTS = 64


@dataclass
class Found:
    """The fields are those of transformers' output."""

    sequences: Array
    scores: tuple[torch.Tensor, ...] | None
    logits: tuple[torch.Tensor, ...] | None
    sequences_scores: Array | None = None
    beam_indices: Array | None = None


class Search:
    """One call's settings. `prompts` has a row for each beam or sample."""

    def __init__(
        self, prompts: torch.Tensor, processors: Any, criteria: Any, config: Any, streamer: Any
    ) -> None:
        self._prompts, self._device = prompts.numpy(force=True), prompts.device
        self._process = Processors(processors, self._device)
        self._given_processors = processors
        self._is_finished = Criteria(criteria, self._device)
        self._pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self._config, self._streamer = config, streamer
        wanted = config.return_dict_in_generate
        self._scores: Any = () if wanted and config.output_scores else None
        self._logits: Any = () if wanted and config.output_logits else None

    def _score(self, sequences: Array, logits: Array, normalizers: Array | None = None) -> Array:
        if self._logits is not None:
            self._logits += (torch.tensor(logits, device=self._device),)
        if normalizers is not None:
            logits -= normalizers[:, None]
        scores = self._process(sequences, logits)
        if self._scores is not None:
            self._scores += (torch.tensor(scores, device=self._device),)
        return scores

    def _draw(self, scores: Array, count: int) -> Array:
        """PyTorch draws them, so that its seed means what it does in transformers."""
        peaks = scores.max(1, keepdims=True)
        if count == 1 and self._device.type == "cpu" and np.isfinite(peaks).all():
            # As `multinomial` does, but that leaves PyTorch's threads spinning in the next step.
            waits = torch.empty(scores.shape, dtype=torch.float32, device="cpu").exponential_()
            first: Array = (np.exp(scores - peaks) / waits.numpy()).argmax(1, keepdims=True)
            return first
        probabilities = torch.from_numpy(scores).to(self._device).softmax(-1)
        drawn: Array = torch.multinomial(probabilities, count).numpy(force=True)
        return drawn

    def _choose(self, sequences: Array, logits: Scores) -> Array:
        """The next tokens. Of logits that are on a GPU, nothing else comes to the host."""
        if not isinstance(logits, torch.Tensor):
            found = self._score(sequences, logits)
            return self._draw(found, 1)[:, 0] if self._config.do_sample else found.argmax(1)
        if self._logits is not None:
            self._logits += (logits.clone(),)
        if self._given_processors:
            logits = self._given_processors(torch.tensor(sequences, device=self._device), logits)
        if self._scores is not None:
            self._scores += (logits,)
        samples = self._config.do_sample
        chosen = torch.multinomial(logits.softmax(-1), 1)[:, 0] if samples else logits.argmax(1)
        tokens: Array = chosen.numpy(force=True)
        return tokens

    def sample(self, steps: Steps) -> Found:
        """Greedily, unless the settings say `do_sample`."""
        sequences, config = self._prompts, self._config
        finished = np.zeros(len(sequences), bool)
        logits, _ = steps.start()
        while True:
            tokens = self._choose(sequences, logits)
            if self._pads and finished.any():
                tokens[finished] = int(config._pad_token_tensor)
            sequences = np.concatenate([sequences, tokens[:, None]], 1)
            finished |= self._is_finished(sequences, self._scores)
            if self._streamer is not None:
                self._streamer.put(torch.tensor(tokens))
            if finished.all():
                break
            logits, _ = steps.advance(sequences)
        if self._streamer is not None:
            self._streamer.end()
        return Found(sequences, self._scores, self._logits)

    def beam_search(self, steps: Steps) -> Found:
        config, beams = self._config, self._config.num_beams
        sources, prompt = len(self._prompts) // beams, self._prompts.shape[1]
        ends = config._eos_token_tensor
        # Enough that each beam can end in every way, and `beams` still go on.
        width = beams * max(2, 1 + (0 if ends is None else len(ends)))
        best = _Hypotheses(config, sources, prompt)
        source = np.arange(sources)[:, None]

        sequences, parents = self._prompts, np.empty((sources * beams, 0), np.int32)
        totals = np.full((sources, beams), _OUT)
        totals[:, 0] = 0  # The beams start alike, so one speaks for all.
        logits, normalizers = steps.start()
        while True:
            scores = self._score(sequences, _on_host(logits), _on_host(normalizers))
            scores += totals.reshape(-1, 1)
            totals, choices = self._continuations(scores.reshape(sources, -1), width)
            beam, tokens = np.divmod(choices, scores.shape[1])
            rows = (beam + source * beams).reshape(-1)
            sequences = np.concatenate([sequences[rows], tokens.reshape(-1, 1)], 1)
            parents = np.concatenate([parents[rows], rows[:, None]], 1, dtype=np.int32)
            ended = self._is_finished(sequences, self._scores).reshape(sources, width)
            best.add(sequences, parents, totals, ended)

            totals, going_on = _top(totals + ended * _OUT, beams)
            kept = (going_on + source * width).reshape(-1)
            sequences, parents = sequences[kept], parents[kept]
            if not best.can_improve(totals, parents.shape[1]) or ended.all():
                break
            logits, normalizers = steps.advance(sequences, parents[:, -1])
        steps.reorder(parents[:, -1])
        sequences, totals, parents = best.first(config.num_return_sequences, self._prompts)
        final = totals if config.output_scores else None
        return Found(sequences, self._scores, self._logits, final, parents)

    def _continuations(self, scores: Array, count: int) -> tuple[Array, Array]:
        """The scores and places of `count` in each row, the best first."""
        if not self._config.do_sample:
            return _top_of_many(scores, count)
        drawn = self._draw(scores, count)
        values, order = torch.from_numpy(np.take_along_axis(scores, drawn, 1)).sort(descending=True)
        return values.numpy(), np.take_along_axis(drawn, order.numpy(), 1)


def _on_host(scores: Scores) -> Array:
    array: Array = scores.numpy(force=True) if isinstance(scores, torch.Tensor) else scores
    return array


def _top(scores: Array, count: int) -> tuple[Array, Array]:
    """Ties are broken by PyTorch, as they are in transformers."""
    values, places = torch.from_numpy(scores).topk(count)
    return values.numpy(), places.numpy()


def _top_of_many(scores: Array, count: int) -> tuple[Array, Array]:
    """Like `_top`, but sorts only the few scores that can be among the best."""
    parts = max(_PARTS, 2 * count)
    if scores.shape[1] < parts:
        return _top(scores, count)
    places = np.empty((len(scores), count), np.int64)
    for i, row in enumerate(scores):
        peaks = np.sort(row[: len(row) // parts * parts].reshape(parts, -1).max(1))
        if not peaks[-count - 1] > -np.inf:
            return _top(scores, count)
        left = np.flatnonzero(~(row < peaks[-count - 1]))
        ranked = left[np.argsort(-row[left])]
        leaders = row[ranked[: count + 1]]
        if np.isnan(row[ranked[-1]]) or (leaders[1:] == leaders[:-1]).any():
            return _top(scores, count)
        places[i] = ranked[:count]
    return np.take_along_axis(scores, places, 1), places


class _Hypotheses:
    """The best finished sequences of each source. A place that is not filled scores `_OUT`."""

    def __init__(self, config: Any, sources: int, prompt: int) -> None:
        self._config, self._prompt = config, prompt
        shape = sources, config.num_beams
        self._scores = np.full(shape, _OUT)
        self._filled = np.zeros(shape, bool)
        self._open = np.ones((sources, 1), bool)  # Whether a running beam might still be better.
        # Each place's tokens, and the row that each new token continued.
        self._paths: list[list[tuple[Array, Array] | None]] = [[None] * shape[1]] * sources
        self._stops_early = config.early_stopping is True

    def add(self, sequences: Array, parents: Array, totals: Array, ended: Array) -> None:
        beams, width = self._config.num_beams, ended.shape[1]
        # The other candidates are only there in case these end.
        counted = ended & (np.arange(width) < beams)
        if not counted.any():
            return
        scores = totals / np.float32(parents.shape[1] ** self._config.length_penalty)
        full = self._filled.all(1, keepdims=True) & self._stops_early
        for barred in (full, ~self._open, ~counted):
            scores += barred * _OUT
        self._scores, places = _top(np.concatenate([self._scores, scores], 1), beams)
        self._filled = np.take_along_axis(np.concatenate([self._filled, counted], 1), places, 1)
        new = list(zip(sequences, parents, strict=True))
        self._paths = [
            [old[i] if i < beams else new[source * width + i - beams] for i in chosen]
            for source, (old, chosen) in enumerate(zip(self._paths, places.tolist(), strict=True))
        ]

    def can_improve(self, totals: Array, generated: int) -> bool:
        config = self._config
        if config.early_stopping == "never" and config.length_penalty > 0:
            generated = config.max_length - self._prompt
        hope = totals[:, :1] / np.float32(generated**config.length_penalty)
        worst = np.where(self._filled, self._scores.min(1, keepdims=True), _OUT)
        self._open &= (hope > worst).any(1, keepdims=True)
        return bool(self._open.any()) and not (self._stops_early and self._filled.all())

    def first(self, count: int, prompts: Array) -> tuple[Array, Array, Array]:
        """The tokens, scores and parents of each source's best, padded to one length."""
        pad, ends = self._config._pad_token_tensor, self._config._eos_token_tensor
        filler = -1 if ends is None else int(pad or ends[0])
        paths = [
            path or (prompts[source * self._config.num_beams], np.empty(0, np.int32))
            for source, row in enumerate(self._paths)
            for path in row[:count]
        ]
        longest = max(len(parents) for _, parents in paths)
        sequences = np.full((len(paths), self._prompt + longest), filler, np.int64)
        indices = np.full((len(paths), longest), -1, np.int32)
        for i, (tokens, parents) in enumerate(paths):
            sequences[i, : len(tokens)], indices[i, : len(parents)] = tokens, parents
        return sequences, self._scores[:, :count].reshape(-1), indices
