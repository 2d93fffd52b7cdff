"""Arithmetic on embeddings: distances, whitening, nearest neighbours and linkage."""
