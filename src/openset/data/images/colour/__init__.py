"""Converts from the colour space that a file declares to sRGB, in which backbones were trained."""
