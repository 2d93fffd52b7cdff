"""Decodes image files. Pillow reads most formats, and these modules fill its gaps."""
