"""Finds what the compiled searches cannot serve, and transformers' own therefore must."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from transformers.generation import GenerationMixin

from gemmsmith._torch.generation.kv_cache import empty_cache
from gemmsmith._torch.generation.tensors import named_tensors
from gemmsmith._torch.tensors import is_dense

# A model that overrides one of these has a loop that is not the one in search.py.
_LOOP = ("_sample", "_beam_search", "_prefill", "_update_model_kwargs_for_generation")
_PLAIN_CACHES = (transformers.DynamicCache, transformers.StaticCache)


def obstacle_in_model(model: Any) -> str | None:
    """Why the model has no step that could be compiled, if that shows without tracing."""
    for name in (*_LOOP, "_reorder_cache"):
        if getattr(type(model), name, None) is not getattr(GenerationMixin, name, None):
            return f"it has its own {name}"
    for name, tensor in named_tensors(model).items():
        if not is_dense(tensor) or tensor.device.type not in ("cpu", "cuda"):
            return f"{name} is not a plain tensor on the CPU or a CUDA device"
    causal = getattr(model.config, "is_causal", True)
    if not (model._supports_default_dynamic_cache() and causal and empty_cache(model).layers):
        return "it does not use transformers' K/V cache"
    return None


def obstacle_in_call(model: Any, config: Any, given: Mapping[str, Any]) -> str | None:
    """Why the compiled searches cannot serve a call, whose keywords for the model are `given`."""
    if torch.is_autocast_enabled(model.device.type):
        return "autocast is on"
    for name in ("output_attentions", "output_hidden_states"):
        if getattr(config, name) and config.return_dict_in_generate:
            return f"the call asks for {name}"
    if (cache := given.get("cache")) is not None:
        if getattr(cache, "_is_user_defined", False):
            return "the call brings its own cache"
        own = getattr(cache, "self_attention_cache", cache)
        if type(own) not in _PLAIN_CACHES[: 1 if config.return_dict_in_generate else 2]:
            return f"the call asks for a {type(own).__name__}"
    served = {"cache", "use_cache", "logits_to_keep", "attention_mask"}
    if model.config.is_encoder_decoder:
        # The encoder has read the others.
        served |= {"encoder_outputs", "decoder_attention_mask", "decoder_position_ids"}
        served |= {"inputs_embeds", model.main_input_name}
    else:
        served |= {"position_ids"}
    for name, value in given.items():
        is_table = not name.endswith(("mask", "ids")) or getattr(value, "ndim", 2) == 2
        is_off = value is None or (value is False and name.startswith(("output_", "return_")))
        if not is_off and not (name in served and is_table):
            return f"the call has {name}"
    return None
