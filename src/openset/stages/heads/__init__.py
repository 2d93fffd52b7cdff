"""Heads name a class and score how unknown an embedding is. Start at base.py."""
