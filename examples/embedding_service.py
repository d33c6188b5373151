"""Serves sentence embeddings over HTTP: python embedding_service.py --port 8000

    curl localhost:8000/embed -H 'Content-Type: application/json' -d '{"texts": ["Hello."]}'

The model is traced once, and takes texts of any length with no padding. Requests run on several
threads at once, and share it. Set GEMMSMITH_CACHE to a folder to make later starts quick.
"""

import argparse
from typing import Annotated, Any, Unpack

import fastapi
import pydantic
import torch
import transformers

import gemmsmith

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # Longer texts are cut, as the model's authors do.


class MeanPooled(torch.nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.encoder(tokens).last_hidden_state.mean(1))


class Embedder:
    def __init__(self, **options: Unpack[gemmsmith.Options]) -> None:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
        # Set up once, since changing a tokenizer's settings is not safe among threads.
        self.tokenizer = tokenizer.backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.module = MeanPooled(transformers.AutoModel.from_pretrained(MODEL)).eval()
        self.compiled = gemmsmith.optimize(self.module, **options)
        self.embed("The first call traces the model, so it comes before any request.")

    def embed(self, text: str) -> list[float]:
        return list(self.compiled(torch.tensor([self.tokenizer.encode(text).ids]))[0].tolist())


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
