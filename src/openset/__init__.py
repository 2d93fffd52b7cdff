"""An image classifier that names a known class or says "unknown". Start at docs/architecture.md."""

from importlib.metadata import version

import lazy_loader

__version__ = version("openset")
# The names in __init__.pyi are imported on first use: torch takes seconds, and many uses need none.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
