"""Runs an encoder in torch."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib.metadata import version

import torch
from torch import Tensor

from openset.backbones.encoders import Encoder
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.sample import Array, Checked, Sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine, refuse_changed
from openset.engine.runtime import Outputs, Runtime
from openset.runtime.cache import EmbeddingCache
from openset.runtime.devices import Halving, has_fast_bfloat16, name_of, true_float32
from openset.runtime.messages import log
from openset.runtime.processes import ALONE, Processes

_GPU_BATCH_FACTOR = 8
_BFLOAT16_BATCH_FACTOR = 4  # the weights are laid out anew for each batch
_LARGE_NETWORK = 10_000_000  # weights


class TorchRuntime(Runtime):
    """On the encoder's device, in the precision that suits it, whatever the caller's autocast."""

    def __init__(self, encoder: Encoder, config: Config) -> None:
        self.encoder, self.config = encoder, config
        self._halving = Halving()

    @property
    def uses_bfloat16(self) -> bool:
        """A small network would gain too little, and the user's own may not be fit for it."""
        may_round = self.config.precision == "auto" and self.config.backbone != CUSTOM_BACKBONE
        if not (may_round and has_fast_bfloat16(self.encoder.device)):
            return False
        return sum(weights.numel() for weights in self.encoder.parameters()) > _LARGE_NETWORK

    @property
    def batch_size(self) -> int:
        on_cpu = _BFLOAT16_BATCH_FACTOR if self.uses_bfloat16 else 1
        factor = on_cpu if self.encoder.device.type == "cpu" else _GPU_BATCH_FACTOR
        return self.encoder.modality.batch_size * factor

    def run(self, values: Array) -> Outputs:
        embeddings = self._embed(self.encoder.embed_values, torch.from_numpy(values))
        return Outputs(embeddings.cpu().numpy())

    def embed_tensor(self, images: Tensor) -> Tensor:
        """For a batch that the user has decoded, as the model's `forward` takes it."""
        return self._embed(self.encoder, images)

    @torch.no_grad()
    def _embed(self, network: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        device, rounds = self.encoder.eval().device, self.uses_bfloat16

        def embed(part: Tensor) -> Tensor:
            reduced = torch.autocast(device.type, torch.bfloat16) if rounds else nullcontext()
            with true_float32(device), reduced:
                return network(part.to(device)).float()

        return self._halving(embed, batch)

    def report_device(self) -> None:
        precision = "bfloat16" if self.uses_bfloat16 else "float32"
        log.info("Embedding on the %s, in %s.", name_of(self.encoder.device), precision)

    def open_cache(self) -> EmbeddingCache | None:
        """For the weights as they are now. A user's own code may change under its weights."""
        config, encoder = self.config, self.encoder
        if not (config.cache and config.backbone != CUSTOM_BACKBONE and encoder.has_network):
            return None
        settings = config.backbone, config.pooling, *encoder.modality.stored().values()
        settings += ("bfloat16",) * self.uses_bfloat16
        settings += (type(self).__name__,) * (type(self) is not TorchRuntime)
        recipe = hashlib.sha256(repr((version("openset"), version("pillow"), *settings)).encode())
        for tensor in encoder.state_dict().values():
            recipe.update(tensor.cpu().contiguous().numpy().data)
        return EmbeddingCache(recipe.hexdigest()[:32])


def runtime_for(encoder: Encoder, config: Config) -> TorchRuntime:
    """Training and predicting both get theirs here, so that the threshold suits the embeddings."""
    return TorchRuntime(encoder, config)


def embed_checked(
    runtime: TorchRuntime,
    samples: Sequence[Sample | Checked],
    cache: EmbeddingCache | None,
    processes: Processes = ALONE,
) -> Tensor:
    """The embeddings of samples that were readable a moment ago. The processes share the work."""
    runtime.report_device()
    engine = Engine(Decoder(runtime.encoder.modality), runtime, cache)
    mine = engine.collect(samples[processes.rank :: processes.size])
    for errors in processes.gather(mine.errors_by_name):
        refuse_changed(errors)
    width = runtime.encoder.count_features()
    shares = [torch.from_numpy(s).view(len(s), width) for s in processes.gather(mine.embeddings)]
    if len(shares) == 1:
        return shares[0]
    whole = torch.empty(len(samples), width)
    for rank, share in enumerate(shares):
        whole[rank :: len(shares)] = share
    return whole
