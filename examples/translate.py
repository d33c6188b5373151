"""Translates each English argument into German, with T5 and beam search."""

import sys
from typing import Any

import transformers

import gemmsmith

MODEL = "google-t5/t5-small"
tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
model = gemmsmith.optimize(transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL))

for sentence in sys.argv[1:]:
    source = tokenizer(f"translate English to German: {sentence}", return_tensors="pt")
    tokens = model.generate(**source, num_beams=4, max_length=64, early_stopping=True)
    print(tokenizer.decode(tokens[0], skip_special_tokens=True))
