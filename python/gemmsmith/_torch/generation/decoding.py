"""Runs one call's sequences through the compiled steps, and keeps their cache in order."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from gemmsmith._arrays import Array
from gemmsmith._model import Model
from gemmsmith._torch.generation.compiled_steps import CompiledSteps, Extent, Step, UntraceableError
from gemmsmith._torch.generation.kv_cache import KvCache
from gemmsmith._torch.generation.signature import Form
from gemmsmith._torch.generation.tensors import activation_type
from gemmsmith._torch.segment import ReadOnly

# A prompt goes in chunks of about this many tokens in all, at which products run at full speed. One
# executable then serves every length, with a small arena.
_CHUNK_TOKENS = 512
# However large the batch, each chunk of a sequence fills several of attention's tiles of queries.
_LEAST_CHUNK = 64
# A new capacity is a new compile, and on the CPU an unused one costs nothing. So the rows of a
# decoder-only model's cache have room for this many tokens between them from the start.
_CACHE_TOKENS = 8192
# Room for a translation or a summary. It is also the least bound on the encoder's states.
_LEAST_CAPACITY = 256
# Each larger bound is another compile, so there are few: 256, 1024, 4096 and so on. A step reads
# only the tokens that there are, so the spare room costs little.
_GROWTH = 4
# A decoder's prompt of a few special tokens takes fewer milliseconds one by one than a second
# executable would take to project the encoder's states again.
_MOST_STEPPED_PROMPT = 8

# They stay on a GPU as a tensor.
Scores: TypeAlias = Array | Tensor


def stays_on(device: torch.device) -> bool:
    return bool(device.type == "cuda")


@dataclass(frozen=True)
class Prompts:
    """Each source has `copies` equal rows in a row, for its beams or samples."""

    tokens: Array
    mask: Array | None
    positions: Array | None
    states: Tensor | None  # The encoder's.
    states_mask: Tensor | None
    copies: int
    max_length: int


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _grown(size: int, needed: int) -> int:
    while size < needed:
        size *= _GROWTH
    return size


def _capacity(steps: CompiledSteps, rows: int, needed: int, has_encoder: bool) -> int:
    roomy = steps.runs_on_cpu and not has_encoder
    capacity = _grown(max(_CACHE_TOKENS // rows * roomy, _LEAST_CAPACITY), needed)
    limit = steps.positions or capacity
    return min(capacity, limit) if needed <= limit else capacity


class Decoding:
    """A sequence is numbered as the search knows it, and lives in whichever row of the cache.

    With an encoder, a source's rows are adjacent, so that they can share its states. Without one,
    the first rows have one of each source, so that the prompts are read once.
    """

    def __init__(self, steps: CompiledSteps, prompts: Prompts) -> None:
        self._steps, self._prompts = steps, prompts
        count, copies = len(prompts.tokens), prompts.copies
        self._sources = count // copies
        self._context: list[Tensor] = []
        self._rows = np.arange(count)  # Of each sequence.
        if prompts.states is None:
            self._copies = 1
            self._rows = self._rows.reshape(copies, -1).T.reshape(-1)
        else:
            self._copies = copies
            states = prompts.states.to(steps.device, activation_type(prompts.states))
            mask = prompts.states_mask
            given = [states] if mask is None else [states, mask.to(states.device, torch.int64)]
            self._context = [x[::copies].contiguous() for x in given]
        self._cache_rows = _power_of_two(count // self._copies) * self._copies
        self._capacity = 0
        self._make_room(prompts.tokens.shape[1])
        self.cache: KvCache | None = None
        self.length = 0  # Of what the cache holds.
        self._running: tuple[object, Model, list[ReadOnly]] | None = None
        self._is_shuffled = bool((self._rows != np.arange(count)).any())
        self._first: tuple[Scores, Scores] | None = None

        by_row = np.argsort(self._rows)
        self._tokens = prompts.tokens[by_row]
        self._positions = None if prompts.positions is None else prompts.positions[by_row]
        self._mask = np.ones_like(self._tokens) if prompts.mask is None else prompts.mask[by_row]
        # A decoder may count positions over the tokens of one step that are not padding, as
        # M2M100's does. Its prompt then has to be one step, as it is in transformers.
        self._is_whole = bool(self._context) and bool((self._tokens[:, :-1] == steps.pad).any())
        # The row that wrote each token's keys. Two rows agree up to where these first differ.
        self._writers = (by_row // copies)[:, None].repeat(self._tokens.shape[1], 1)

    @property
    def rows(self) -> list[int]:
        return list(self._rows.tolist())

    def prepare(self) -> None:
        """Reads the prompts. Raises UntraceableError, before a search has had any effect."""
        count, length = self._tokens.shape
        read = count if self._context else self._sources
        is_stepped = self._context and length <= _MOST_STEPPED_PROMPT and not self._is_whole
        chunk = 1 if is_stepped else self._chunk(read)
        for start in range(0, length, chunk):
            part = np.s_[:read, start : start + chunk]
            positions = None if self._positions is None else self._positions[part]
            results = self._step(self._tokens[part], self._mask[:read, : start + chunk], positions)
        assert self.cache is not None
        for row in range(read, count):
            self.cache.copy(row % read, row, 0, length)
        if self._prompts.max_length > length + 1:
            step, _, extent = self._find(count, 1)
            step.prepare(extent)
        self._first = results[0][self._rows % read], results[1][self._rows % read]

    def start(self) -> tuple[Scores, Scores]:
        """Each sequence's logits for the token after its prompt, and their log-sum-exp."""
        assert self._first is not None
        return self._first

    def advance(self, tokens: Array) -> tuple[Scores, Scores]:
        """Like `start`, after `tokens`. If it raises UntraceableError, the cache is as it was."""
        new = np.empty((len(tokens), 1), np.int64)
        new[self._rows, 0] = tokens
        self._writers = np.concatenate([self._writers, np.arange(len(new))[:, None]], 1)
        self._mask = np.concatenate([self._mask, np.ones_like(new)], 1)
        if self._positions is not None:
            self._positions = self._positions[:, -1:] + 1
        logits, normalizers = self._step(new, self._mask, self._positions)
        if self._is_shuffled:
            return logits[self._rows], normalizers[self._rows]
        return logits, normalizers

    def reorder(self, parents: Array) -> None:
        """A beam's first child takes over its row. Any other takes the row of a beam that has
        ended, and copies only the tokens since those two parted.
        """
        assert self.cache is not None
        old, wanted, copies = self._rows.tolist(), parents.tolist(), self._prompts.copies
        writers, heirs = self._writers, dict[int, int]()
        for child, parent in enumerate(wanted):
            heirs.setdefault(parent, child)
        free = [beam for beam in range(len(old)) if beam not in heirs]
        for child, parent in enumerate(wanted):
            if heirs[parent] == child:
                self._rows[child] = old[parent]
                continue
            shared = {
                beam: int(np.count_nonzero(writers[old[beam]] == writers[old[parent]]))
                for beam in free
                if beam // copies == parent // copies
            }
            free.remove(nearest := max(shared, key=shared.__getitem__))
            self.cache.copy(old[parent], old[nearest], shared[nearest], self.length)
            writers[old[nearest]] = writers[old[parent]]
            self._rows[child] = old[nearest]
        self._is_shuffled = self._rows.tolist() != [*range(len(old))]

    def close(self) -> None:
        if self.cache is not None:
            self._steps.return_cache(self.cache)

    def _make_room(self, length: int) -> None:
        """`max_length` is often far more than a search reaches, so it plays no part."""
        if length > self._capacity:
            self._capacity = _capacity(self._steps, self._cache_rows, length, bool(self._context))

    def _chunk(self, rows: int) -> int:
        if self._is_whole:
            return self._capacity
        return min(max(_CHUNK_TOKENS // _power_of_two(rows), _LEAST_CHUNK), self._capacity)

    def _find(self, rows: int, new: int) -> tuple[Step, Form, Extent]:
        sizes = {"b": rows // self._copies, "q": new, "t": self.length + new}
        _, sizes["s"], width = self._context[0].shape if self._context else (0, 0, 0)
        # A speech model's mask is as long as the sound, of which the encoder has fewer states.
        sizes["m"] = self._context[-1].shape[1] if self._context else 0
        mask_length = "s" if sizes["m"] == sizes["s"] else "m"
        self._make_room(sizes["t"])
        form = Form(
            batched=sizes["b"] > 1,
            prefill=new > 1,
            masked=self._prompts.mask is not None,
            positioned=self._positions is not None,
            windows=frozenset(window for window in self._steps.windows if self.length >= window),
            state_width=width,
            source_mask=mask_length if len(self._context) > 1 else None,
            copies=self._copies,
        )
        extent = Extent(
            _power_of_two(sizes["b"]),
            self._chunk(rows) if form.prefill else 1,
            self._capacity,
            _grown(_LEAST_CAPACITY, sizes["s"]),
            _grown(_LEAST_CAPACITY, sizes["m"]),
        )
        return self._steps.find(form, sizes), form, extent

    def _step(self, tokens: Array, mask: Array, positions: Array | None) -> tuple[Scores, Scores]:
        (rows, new), copies = tokens.shape, self._copies
        step, form, extent = self._find(rows, new)
        device = self._steps.device
        if self._running is None or self._running[0] != (step, extent):
            model, unbound = step.prepare(extent)
            model = model.bind(*self._context) if self._context else model
            self._running = (step, extent), model, unbound
        _, model, unbound = self._running
        if self.cache is None:
            self.cache = self._steps.take_cache(step.trace.slots, self._cache_rows, self._capacity)
        elif self.cache.slots != tuple(step.trace.slots):
            raise UntraceableError("its steps do not agree on the shape of its cache")
        elif self.cache.capacity < self._capacity:
            self.cache = self.cache.grown(self._capacity, len(self._rows), self.length)

        inputs = [x for x in (tokens, mask, positions) if x is not None]
        if copies > 1:
            inputs = [x.reshape(-1, copies, x.shape[1]) for x in inputs]
        slots = self.cache.arguments(extent.sources * copies, self.length, form.windows)
        out: list[Tensor | None] = [None, None]
        if stays_on(device):
            shapes = (rows, model.results[0].shape[-1]), (rows,)
            out = [torch.empty(shape, dtype=torch.float32, device=device) for shape in shapes]
        logits, normalizers, *_ = model(*unbound, *inputs, *slots, out=[*out, *slots])
        self.length += new
        return logits, normalizers
