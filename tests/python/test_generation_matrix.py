"""Every architecture under every search. `./dev pytest --all-architectures` runs them all."""

import pytest
from generation_harness import ARCHITECTURES, SEARCHES, compare, pair, prompts

SAMPLE = ("llama", "t5")


@pytest.mark.parametrize("lengths", [[4], [7, 3, 5]], ids=["alone", "padded"])
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tokens_and_scores_are_those_of_transformers(architecture, search, lengths, request):
    if architecture not in SAMPLE and not request.config.getoption("all_architectures"):
        pytest.skip("needs --all-architectures")
    model, fast = pair(architecture)
    details = {"return_dict_in_generate": True, "output_logits": True}
    compare(model, fast, prompts(model, lengths), **SEARCHES[search], **details)
