"""`explain`: why a model gave an input its verdict."""
