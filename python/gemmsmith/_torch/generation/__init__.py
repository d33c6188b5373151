"""transformers' `generate`, with the model's own code compiled as one step over a K/V cache."""
