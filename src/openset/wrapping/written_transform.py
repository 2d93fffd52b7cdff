"""Reads a transform as a user would paste it from their code. Nothing in the text is run."""

import ast
from collections.abc import Callable
from typing import Any

import torch
from torchvision.transforms import v2

from openset.errors import OpenSetError
from openset.runtime.messages import listing, silenced

EXAMPLE = (
    '"Resize(256), CenterCrop(224), ToTensor(), '
    'Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])"'
)
_STEPS = (
    *("Compose", "Resize", "CenterCrop", "Grayscale", "ToTensor", "Normalize"),
    *("ToImage", "PILToTensor", "ToDtype", "ConvertImageDtype"),
)
_CONSTANTS = {"float": torch.float32, "float32": torch.float32, "uint8": torch.uint8}
_CONSTANTS_OF_RESIZE = {mode.name.lower(): mode for mode in v2.InterpolationMode}


def parse_transform(text: str) -> Callable[[Any], Any]:
    try:
        with silenced("torchvision", all_warnings=True):  # that ToTensor is deprecated
            steps = _value_of(ast.parse(f"[{text.strip()}]", mode="eval").body)
            steps = steps[0] if isinstance(steps[0], list) else steps
            if not all(map(callable, steps)):
                raise ValueError("each step is a call")
            composed: Callable[[Any], Any] = v2.Compose(steps)
    except (SyntaxError, ValueError, TypeError, IndexError) as error:
        cause = getattr(error, "msg", error)
        raise OpenSetError(
            f"cannot read the transform ({cause}); write it like {EXAMPLE}"
        ) from None
    return composed


def _value_of(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value_of(item) for item in node.elts]
    if isinstance(node, ast.Call):
        if (name := _name_of(node.func)) not in _STEPS:
            raise ValueError(f"{name} is not one of {listing(_STEPS, len(_STEPS))}")
        keywords = {str(keyword.arg): _value_of(keyword.value) for keyword in node.keywords}
        return getattr(v2, name)(*map(_value_of, node.args), **keywords)
    if isinstance(node, ast.Name | ast.Attribute):
        if (name := _name_of(node)).lower() not in (constants := _CONSTANTS | _CONSTANTS_OF_RESIZE):
            raise ValueError(f"write out the value of {name}")
        return constants[name.lower()]
    return ast.literal_eval(node)


def _name_of(node: ast.expr) -> str:
    """Without its module, as in `transforms.Resize`."""
    return ast.unparse(node).rpartition(".")[2]
