"""Serves a text-to-text model through KServe: python kserve_predictor.py --http_port 8080

    curl localhost:8080/v1/models/translator:predict \\
      -d '{"instances": ["translate English to German: The house is small."]}'

KServe listens on every interface. In a cluster its batcher joins the instances of requests that
come together into one request, which is one padded batch here: see kserve_predictor.yaml.
"""

import argparse
import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

import kserve
import transformers
from kserve.errors import InvalidInput

import gemmsmith

MAX_BATCH = 8
MAX_SOURCE_TOKENS = 256
MAX_NEW_TOKENS = 64


class Predictor(kserve.Model):
    def __init__(self, name: str, checkpoint: str, **options: Unpack[gemmsmith.Options]) -> None:
        super().__init__(name)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(checkpoint)
        self.model = gemmsmith.optimize(model, **options)
        # A batch uses every core, so they take turns, and the server stays free to answer probes.
        self.worker = ThreadPoolExecutor(1)

    def load(self) -> bool:
        """Compiles for every size of batch before the first request."""
        for doublings in range(MAX_BATCH.bit_length()):
            self.answer(["Hello."] * 2**doublings)
        self.ready = True
        return self.ready

    def answer(self, texts: list[str]) -> list[str]:
        batch = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_SOURCE_TOKENS, return_tensors="pt"
        )
        tokens = self.model.generate(**batch, num_beams=4, max_new_tokens=MAX_NEW_TOKENS)
        return list(self.tokenizer.batch_decode(tokens, skip_special_tokens=True))

    async def predict(self, payload: Any, headers: Any = None) -> dict[str, list[str]]:
        texts = payload.get("instances") if isinstance(payload, dict) else None
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise InvalidInput('the request must be {"instances": ["a text", ...]}')
        predictions = []
        for start in range(0, len(texts), MAX_BATCH):
            batch = self.worker.submit(self.answer, texts[start : start + MAX_BATCH])
            predictions += await asyncio.wrap_future(batch)
        return {"predictions": predictions}


def main() -> None:
    parser = argparse.ArgumentParser(parents=[kserve.model_server.parser])
    parser.add_argument("--checkpoint", default="google-t5/t5-small")
    parser.set_defaults(model_name="translator")
    options = parser.parse_args()
    predictor = Predictor(options.model_name, options.checkpoint)
    predictor.load()
    kserve.ModelServer().start([predictor])


if __name__ == "__main__":
    main()
