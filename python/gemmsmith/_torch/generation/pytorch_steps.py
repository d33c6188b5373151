"""Hands what the compiled steps have done to PyTorch: as a result, or to finish the search."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from gemmsmith._arrays import Array
from gemmsmith._torch.generation.compiled_steps import UntraceableError
from gemmsmith._torch.generation.decoding import Decoding, Scores
from gemmsmith._torch.generation.kv_cache import empty_cache


def for_pytorch(model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The compiled encoder's states may be wider than the model's weights."""
    if not isinstance(outputs := given.get("encoder_outputs"), transformers.utils.ModelOutput):
        return dict(given)
    outputs = copy.copy(outputs)
    outputs[next(iter(outputs))] = outputs[0].to(model.dtype)
    return {**given, "encoder_outputs": outputs}


class Steps:
    """A search's steps. They are compiled until one cannot be, and then run in PyTorch.

    By then a streamer, the processors and the random numbers have moved on, so the search cannot
    start again. `given` has the search's keywords for the model.
    """

    def __init__(
        self,
        model: Any,
        decoding: Decoding,
        prompts: Tensor,
        given: Mapping[str, Any],
        warn: Callable[[str], None],
    ) -> None:
        self._model, self._decoding, self._prompts = model, decoding, prompts
        self._given, self._warn = given, warn
        self._keywords: dict[str, Any] | None = None  # For the model, once PyTorch runs it.

    def start(self) -> tuple[Scores, Scores]:
        """Each sequence's logits for the token after its prompt, and their log-sum-exp."""
        return self._decoding.start()

    def advance(self, sequences: Array, parents: Array | None = None) -> tuple[Scores, Scores]:
        """Like `start`, after one more token, which continues `parents` or else its own row."""
        if parents is not None:
            self.reorder(parents)
        model, added = self._model, 1
        if self._keywords is None:
            try:
                return self._decoding.advance(sequences[:, -1])
            except UntraceableError as error:
                self._warn(str(error))
            own = {"cache": self.cache(), "use_cache": True}
            self._keywords = for_pytorch(model, self._given) | own
            added = sequences.shape[1] - self._prompts.shape[1]
        self._keywords = model._update_model_kwargs_for_generation(
            {}, self._keywords, model.config.is_encoder_decoder, added
        )
        tokens = torch.tensor(sequences, device=self._prompts.device)
        inputs = model.prepare_inputs_for_generation(
            tokens, next_sequence_length=1, **self._keywords
        )
        output = model(**inputs, return_dict=True)
        self._keywords["cache"] = output.get("cache", self._keywords["cache"])
        logits = output.logits[:, -1].to("cpu", torch.float32).contiguous()
        return logits.numpy(), logits.logsumexp(-1).numpy()

    def reorder(self, parents: Array) -> None:
        if self._keywords is None:
            self._decoding.reorder(parents)
        else:
            self._keywords["cache"].reorder_cache(torch.tensor(parents))

    def cache(self) -> Any:
        """The cache as transformers' search would have it, so that PyTorch can go on from it."""
        if self._keywords is not None:
            return self._keywords["cache"]
        model, decoding = self._model, self._decoding
        cache = own = empty_cache(model)
        if model.config.is_encoder_decoder:
            # The keys of cross-attention are inside the executable, so PyTorch projects them again.
            first = transformers.EncoderDecoderCache(empty_cache(model), empty_cache(model))
            states = for_pytorch(model, self._given)["encoder_outputs"]
            tokens = self._prompts[:, :1]
            model(encoder_outputs=states, decoder_input_ids=tokens, cache=first, use_cache=True)
            cache = transformers.EncoderDecoderCache(own, first.cross_attention_cache)
        assert decoding.cache is not None
        for i in range(0, len(decoding.cache.slots), 2):
            pair = (decoding.cache.read(j, decoding.rows, decoding.length) for j in (i, i + 1))
            own.update(*(x.to(model.dtype) for x in pair), decoding.cache.slots[i].layer)
        return cache
