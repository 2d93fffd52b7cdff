"""Finds the colour space that a picture's metadata declares."""

from PIL import ExifTags, Image

from openset.data.images.colour.spaces import (
    ADOBE_GAMMA,
    ADOBE_RGB,
    ColourSpace,
    from_code_points,
    from_gamma,
)

# Keys of Pillow's `info`. Pillow does not report code points, so our decoders add them.
CODE_POINTS = "cicp"
_KEYS = frozenset([CODE_POINTS, "icc_profile", "nclx_profile", "gamma", "chromaticity", "exif"])
_ADOBE_INDEX = "R03"  # a camera set to Adobe RGB says so in EXIF, and embeds no profile


def space_of(image: Image.Image) -> ColourSpace | None:
    """None for sRGB, and if nothing is declared. The tags rank as in PNG's standard."""
    tags = image.info
    if _KEYS.isdisjoint(tags) or image.mode in ("CMYK", "LAB"):
        return None
    if points := tags.get(CODE_POINTS):
        return from_code_points(*points)
    if profile := tags.get("icc_profile"):
        is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
        return space_of_profile(profile, "L" if is_grey else "RGB")
    if nclx := tags.get("nclx_profile"):
        return from_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    if "srgb" not in tags and (tags.get("gamma") or "chromaticity" in tags):
        return from_gamma(tags.get("chromaticity"), tags.get("gamma") and 1 / tags["gamma"])
    return from_gamma(ADOBE_RGB, ADOBE_GAMMA) if _says_adobe_rgb(image) else None


def space_of_profile(profile: bytes | None, mode: str) -> ColourSpace | None:
    """`mode` is L, RGB or CMYK."""
    if not profile:
        return None
    from openset.data.images.colour.icc import from_profile

    return from_profile(bytes(profile), mode)


def _says_adobe_rgb(image: Image.Image) -> bool:
    exif = image.info.get("exif")
    if not (isinstance(exif, bytes) and _ADOBE_INDEX.encode() in exif):
        return False  # most files are spared the parsing
    try:
        fields = image.getexif().get_ifd(ExifTags.IFD.Interop)
    except Exception:  # Pillow raises all kinds of error on damaged EXIF
        return False
    return fields.get(ExifTags.Interop.InteropIndex) == _ADOBE_INDEX
