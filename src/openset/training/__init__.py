"""`train`, on Lightning. Start at train.py."""
