"""Serves sentence embeddings over HTTP: python embedding_service.py --port 8000

    curl localhost:8000/embed -H 'Content-Type: application/json' -d '{"texts": ["Hello."]}'

Each text is padded to the next of a few lengths, and each of those is compiled before the service
starts. Requests run on several threads at once, and share the compiled models.
"""

import argparse
from collections.abc import Sequence
from typing import Annotated, Any, Unpack

import fastapi
import pydantic
import torch
import transformers

import gemmsmith

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BUCKETS = (16, 32, 64, 128, 256)  # Longer texts are cut, as the model's authors do.


class MeanPooled(torch.nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(tokens, mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


class Embedder:
    def __init__(self, buckets: Sequence[int] = BUCKETS, **options: Unpack[gemmsmith.Options]):
        self.buckets = sorted(buckets)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
        # Set up once, since changing a tokenizer's settings is not safe among threads.
        self.tokenizer, self.pad_token = tokenizer.backend_tokenizer, tokenizer.pad_token_id
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.buckets[-1])
        self.module = MeanPooled(transformers.AutoModel.from_pretrained(MODEL)).eval()
        self.compiled = gemmsmith.from_torch(self.module, **options)
        for length in self.buckets:
            self.compiled(*self.pad([self.pad_token] * length))

    def pad(self, tokens: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        spare = next(length for length in self.buckets if length >= len(tokens)) - len(tokens)
        mask = [1] * len(tokens) + [0] * spare
        return torch.tensor([tokens + [self.pad_token] * spare]), torch.tensor([mask])

    def embed(self, text: str) -> list[float]:
        return list(self.compiled(*self.pad(self.tokenizer.encode(text).ids))[0].tolist())


class Request(pydantic.BaseModel):
    texts: Annotated[
        list[Annotated[str, pydantic.Field(max_length=100_000)]], pydantic.Field(max_length=256)
    ]


class Response(pydantic.BaseModel):
    embeddings: list[list[float]]  # Of unit length, in the order of the texts.


def create_app(embedder: Embedder) -> fastapi.FastAPI:
    app = fastapi.FastAPI(title="Sentence embeddings")

    @app.post("/embed")
    def embed(request: Request) -> Response:
        return Response(embeddings=[embedder.embed(text) for text in request.texts])

    return app


def main() -> None:
    import uvicorn

    parser = argparse.ArgumentParser(description="Serves sentence embeddings over HTTP.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(create_app(Embedder()), host=options.host, port=options.port)


if __name__ == "__main__":
    main()
