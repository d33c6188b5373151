"""Translates English with T5 and beam search: python translate.py "The house is small."

The encoder runs once for each sentence. Its states are then bound as the decoder's context, so the
keys and values of cross-attention are projected once, and shared by every beam and every step.
"""

import argparse
from typing import Any, Unpack

import torch
import transformers
from torch import Tensor

import gemmsmith

MODEL = "google-t5/t5-small"
BEAMS = 4
MAX_LENGTH = 64  # Of a translation, in tokens.
SOURCE_BUCKET = 32  # Sources are padded to a multiple of this, so that few shapes are compiled.


class DecoderStep(torch.nn.Module):
    """One step of T5's decoder over a cache of fixed size, so that one shape serves every step."""

    def __init__(self, t5: Any) -> None:
        super().__init__()
        self.t5 = t5
        first = t5.decoder.block[0].layer[0].SelfAttention
        future = torch.full((MAX_LENGTH, MAX_LENGTH), -torch.inf).triu(1)
        self.bias = torch.nn.Buffer(first.compute_bias(MAX_LENGTH, MAX_LENGTH).detach() + future)

    def heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.t5.config.num_heads, -1)).transpose(1, 2)

    def attend(self, attention: Any, x: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Any:
        weights = (self.heads(attention.q(x)) @ keys.mT + bias).softmax(-1)
        return attention.o((weights @ values).transpose(1, 2).flatten(2))

    def forward(
        self,
        states: Tensor,
        mask: Tensor,
        position: Tensor,
        tokens: Tensor,
        scores: Tensor,
        parents: Tensor,
        cache: list[Tensor],
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns the best continuations' scores and indices, and the updated cache."""
        states = states.expand(BEAMS, -1, -1)
        padding = torch.where(mask != 0, 0, -torch.inf)
        bias = self.bias.index_select(2, position)
        x = self.t5.shared(tokens)[:, None]
        updated: list[Tensor] = []
        for block in self.t5.decoder.block:
            own, cross, feed_forward = block.layer
            attention, y = own.SelfAttention, own.layer_norm(x)
            for project in (attention.k, attention.v):
                past = cache[len(updated)].index_select(0, parents)
                updated.append(past.index_copy(2, position, self.heads(project(y))))
            x = x + self.attend(attention, y, updated[-2], updated[-1], bias)

            attention, y = cross.EncDecAttention, cross.layer_norm(x)
            keys, values = self.heads(attention.k(states)), self.heads(attention.v(states))
            x = feed_forward(x + self.attend(attention, y, keys, values, padding))
        x = self.t5.decoder.final_layer_norm(x[:, 0]) * self.t5.config.d_model**-0.5
        # Twice as many as there are beams, since each beam may end here.
        best = (self.t5.lm_head(x).log_softmax(-1) + scores[:, None]).flatten().topk(2 * BEAMS)
        return best.values, best.indices, updated


class Translator:
    def __init__(self, **options: Unpack[gemmsmith.Options]) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.t5: Any = transformers.T5ForConditionalGeneration.from_pretrained(MODEL).eval()
        self.encoder = gemmsmith.from_torch(self.t5.encoder, **options)
        self.decoder = gemmsmith.from_torch(DecoderStep(self.t5), context=[0, 1], **options)

    def search(self, prompt: str) -> list[int]:
        """What generate(num_beams=BEAMS, max_length=MAX_LENGTH, early_stopping=True) finds."""
        config = self.t5.config
        source = self.tokenizer(
            prompt, return_tensors="pt", padding=True, pad_to_multiple_of=SOURCE_BUCKET
        )
        states = self.encoder(source.input_ids, source.attention_mask).last_hidden_state
        step = self.decoder.bind(states, source.attention_mask)

        shape = BEAMS, config.num_heads, MAX_LENGTH, config.d_kv
        cache = [torch.zeros(shape) for _ in range(2 * config.num_decoder_layers)]
        # Each beam is its score, its tokens, and the row of the cache that it continues.
        beams = [(-1e9 if i else 0.0, [config.decoder_start_token_id], 0) for i in range(BEAMS)]
        finished: list[tuple[float, list[int]]] = []
        for position in range(MAX_LENGTH - 1):
            scores, sequences, parents = zip(*beams, strict=True)
            given = ([position], [tokens[-1] for tokens in sequences], scores, parents)
            best, indices, cache = step(*map(torch.tensor, given), cache)
            beams = []
            for rank, (score, index) in enumerate(
                zip(best.tolist(), indices.tolist(), strict=True)
            ):
                parent, token = divmod(index, config.vocab_size)
                sequence = [*sequences[parent], token]
                if token != config.eos_token_id and len(sequence) < MAX_LENGTH:
                    beams.append((score, sequence, parent))
                elif rank < BEAMS:
                    finished.append((score / (position + 1), sequence))
            if len(finished) >= BEAMS:
                break
            del beams[BEAMS:]
        return max(finished)[1]

    def translate(self, text: str, language: str = "German") -> str:
        tokens = self.search(f"translate English to {language}: {text}")
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Translates English with T5 and beam search.")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--to", choices=["German", "French", "Romanian"], default="German")
    options = parser.parse_args()
    translator = Translator()
    for sentence in options.sentences:
        print(translator.translate(sentence, options.to), flush=True)


if __name__ == "__main__":
    main()
