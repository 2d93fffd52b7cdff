"""Outlier pre-filters, which run ahead of any head."""
