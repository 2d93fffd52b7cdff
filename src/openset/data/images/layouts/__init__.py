"""Data sets as they are published: their parts, wrapper folders, and lists of labels."""
