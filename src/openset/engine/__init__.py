"""The one way from samples to embeddings. Start at `engine.py`."""
