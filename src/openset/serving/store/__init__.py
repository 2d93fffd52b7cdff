"""What the service keeps on disk, which docs/service.md describes. Start at `store.py`.

All of the service's SQL is in this folder. Other code calls named queries, and gets typed values.
"""
