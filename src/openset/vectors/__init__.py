"""Arithmetic on embeddings: metrics, whitening, nearest neighbours and linkage."""
