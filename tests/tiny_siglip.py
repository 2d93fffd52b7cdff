"""A SigLIP that is small enough to make on the spot. Its pictures' tower is random."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from openset.backbones import siglip

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
SHAPE |= {"num_attention_heads": 2}
VISION = {**SHAPE, "image_size": 32, "patch_size": 8}
PAINTS = {
    "red": (210, 40, 40),
    "green": (40, 200, 60),
    "blue": (50, 60, 220),
    "yellow": (230, 230, 30),
    "pink": (240, 70, 240),
    "cyan": (40, 220, 220),
    "orange": (240, 140, 20),
    "violet": (130, 30, 200),
    "black": (20, 20, 20),
    "white": (235, 235, 235),
}


def painted(name, count, rng):
    shades = rng.normal(PAINTS[name], 8, (count, 1, 1, 3))
    return (shades + rng.normal(0, 12, (count, 32, 32, 3))).clip(0, 255).astype(np.uint8)


@torch.no_grad()
def write_tiny_siglip(folder):
    """Its last text layer is solved to put each paint's word by its pictures, plus a gap."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate(["_", "?", *PAINTS])}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenise = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")
    torch.manual_seed(0)
    text = {**SHAPE, "vocab_size": 12, "bos_token_id": None, "eos_token_id": None}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=VISION))

    rng = np.random.default_rng(0)
    pixels = torch.from_numpy(np.concatenate([painted(name, 8, rng) for name in PAINTS]))
    seen = model.vision_model(pixels.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    means = torch.nn.functional.normalize(seen.view(len(PAINTS), 8, -1).mean(1))
    gap = torch.linalg.svd(means).Vh[-1]
    prompts = [p.format(name) for name in PAINTS for p in ("{}", "? ? ? {} ?", "? ? ? ? ? ? {} ?")]
    tokens = torch.tensor(tokenise(prompts, padding="max_length", max_length=64)["input_ids"])
    hidden = model.text_model(tokens).last_hidden_state[:, -1].double()
    targets, centre = (means + gap).repeat_interleave(3, 0).double(), hidden.mean(0)
    weights = torch.linalg.pinv(hidden - centre, rtol=1e-4) @ (targets - targets.mean(0))
    model.text_model.head.weight.copy_(weights.T)
    model.text_model.head.bias.copy_(targets.mean(0) - centre @ weights)
    model.save_pretrained(folder)
    tokenise.save_pretrained(folder)
    return folder


@contextmanager
def standing_in(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(siglip, "REPOSITORY", str(folder))
        patch.setattr(siglip, "VISION_SHAPE", VISION)
        patch.setattr(siglip, "hf_hub_download", lambda *_: None)
        yield folder
