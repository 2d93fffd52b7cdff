"""Reads the layouts in which data sets are published: parts, wrapper folders and label lists."""
