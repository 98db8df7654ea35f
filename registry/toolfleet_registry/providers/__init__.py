"""Each model provider's shapes: its calls in, its schemas and results out."""
