"""Runs an encoder in torch."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from typing import Any, final

import torch
from torch import Tensor

from openset.backbones.encoders import Encoder
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.sample import Array, Checked, Sample
from openset.engine.accelerating import Network, compiled, state_of, with_bfloat16_weights
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine, refuse_changed
from openset.engine.runtime import Outputs, Runtime, Then
from openset.engine.transfers import download, pinned_batch, upload
from openset.runtime.cache import EmbeddingCache
from openset.runtime.devices import Halving, has_fast_bfloat16, memory_advice, name_of, true_float32
from openset.runtime.messages import log
from openset.runtime.processes import ALONE, Processes
from openset.runtime.scratch import large_array
from openset.runtime.threads import side_by_side

# How many of the modality's batches, which suit a CPU's cache, make one batch.
_BFLOAT16_FACTOR, _GPU_FACTOR, _LARGE_GPU_FACTOR = 3, 8, 64
_LARGE_GPU = 15 * 2**30  # bytes
_MAX_GPU_BATCH = 1024
_MAX_LANES = 32
_FULL_ENOUGH = 0.75  # a batch that would leave more cores idle is computed by all together
_LARGE_NETWORK = 10_000_000  # weights
# On an H100, compiling takes up to 19 s and saves a third of the network's time. So it is done once
# one job has waited as long for the device as would have repaid it.
_WAIT_THAT_REPAYS = 60
_EMBEDDINGS = ""  # their name among the outputs


class TorchRuntime(Runtime):
    """On the encoder's device, in the precision that suits it, whatever the caller's autocast."""

    def __init__(self, encoder: Encoder, config: Config) -> None:
        self.encoder, self.config = encoder, config
        self._n_weights = sum(weights.numel() for weights in encoder.parameters())
        self._halving = Halving()
        self._state: object = None  # of the encoder, when the next two were last reset
        self._rounded: Encoder | None = None
        self._compiled: Network | None = None
        self._is_worth_compiling = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_state": None, "_rounded": None, "_compiled": None}

    @property
    def uses_bfloat16(self) -> bool:
        """A small network would gain too little, and the user's own may not be fit for it."""
        may_round = self.config.precision == "auto" and self.config.backbone != CUSTOM_BACKBONE
        is_large = self._n_weights > _LARGE_NETWORK
        return may_round and is_large and has_fast_bfloat16(self.encoder.device)

    @property
    def batch_size(self) -> int:
        size, device = self.encoder.modality.batch_size, self.encoder.device
        if device.type == "cpu":
            return self._lanes * self._lane_size
        memory = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory
        factor = _LARGE_GPU_FACTOR if memory > _LARGE_GPU else _GPU_FACTOR
        return min(_power_of_two(size * factor), _MAX_GPU_BATCH)

    @property
    def _lanes(self) -> int:
        """The cores that each take a part of a batch. A user's network may not be thread-safe."""
        is_ours = self.encoder.has_network and self.config.backbone != CUSTOM_BACKBONE
        return min(torch.get_num_threads(), _MAX_LANES) if is_ours else 1

    @property
    def _lane_size(self) -> int:
        return self.encoder.modality.batch_size * (_BFLOAT16_FACTOR if self.uses_bfloat16 else 1)

    @property
    def batches_ahead(self) -> int:
        return int(self.encoder.device.type != "cpu")

    def new_batch(self, count: int, like: Array) -> Array:
        is_cuda = self.encoder.device.type == "cuda"
        return pinned_batch(count, like) if is_cuda else super().new_batch(count, like)

    @final
    def run(self, values: Array) -> Outputs:
        return self.start(values)()

    @torch.no_grad()
    def start(self, values: Array, then: Then | None = None) -> Callable[[], Outputs]:
        count, device = len(values), self.encoder.device

        def compute(batch: Tensor) -> dict[str, Tensor]:
            embeddings = self.embed(batch)
            return {_EMBEDDINGS: embeddings, **(then(embeddings) if then else {})}

        batch = upload(torch.from_numpy(values), device)
        if device.type != "cpu":
            # cuDNN plans anew for each size of batch, so there are only a few sizes.
            padding = batch[:1].expand(_power_of_two(count) - count, *batch.shape[1:])
            tensors = compute(torch.cat([batch, padding]) if len(padding) else batch)
        elif self._lanes > 1 and count >= _FULL_ENOUGH * self.batch_size:
            self._prepared()
            lanes = batch.split(self._lane_size)
            parts = side_by_side(compute, lanes, lanes[0].numel())
            tensors = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        else:
            tensors = compute(batch)
        arrive = download({name: rows[:count] for name, rows in tensors.items()}, device)

        def finish(source: Array = values) -> Outputs:  # the upload may still be reading `source`
            arrays = arrive()
            return Outputs(arrays.pop(_EMBEDDINGS), arrays)

        return finish

    def note_wait(self, seconds: float) -> None:
        self._is_worth_compiling = seconds > _WAIT_THAT_REPAYS

    def warm_up(self, then: Then | None = None) -> None:
        largest = 1 if self.encoder.device.type == "cpu" else self.batch_size
        values = self.encoder.made_up_values(max(largest, 2)).numpy()
        for power in range(largest.bit_length()):
            self.start(values[: 2**power], then)()

    @torch.no_grad()
    def embed(self, batch: Tensor) -> Tensor:
        """From the modality's values to float32 embeddings. A subclass replaces this."""
        encoder = self._prepared()
        if not self._rounded or len(batch) != self.batch_size or self._halving.has_halved:
            return self._run(encoder.embed_values, batch)
        if self._is_worth_compiling and not self._compiled:
            with self._precision():
                self._compiled = compiled(encoder.embed_values, batch) or encoder.embed_values
        return self._run(self._compiled or encoder.embed_values, batch)

    @torch.no_grad()
    def embed_tensor(self, images: Tensor) -> Tensor:
        """For a batch that the user has decoded, as the model's `forward` takes it."""
        return self._run(self._prepared(), images.to(self.encoder.device))

    def _prepared(self) -> Encoder:
        """The encoder, or on a GPU its copy in bfloat16. Either is ready for inference."""
        encoder = _in_eval_mode(self.encoder)
        if encoder.device.type == "cpu":
            self._state = self._rounded = self._compiled = None
        elif (state := state_of(encoder)) != self._state:
            self._state, self._rounded, self._compiled = state, None, None
            self._is_worth_compiling = False
            with true_float32(encoder.device), memory_advice():
                self._rounded = with_bfloat16_weights(encoder) if self.uses_bfloat16 else None
        return self._rounded or encoder

    def _run(self, network: Network, batch: Tensor) -> Tensor:
        with self._precision():
            return self._halving(lambda part: network(part).float(), batch)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        device, casts = self.encoder.device, self.uses_bfloat16 and not self._rounded
        # TF32 does not touch bfloat16, so that copy leaves the switches of the process alone.
        exact = nullcontext() if self._rounded else true_float32(device)
        with exact, torch.autocast(device.type, torch.bfloat16, enabled=casts):
            yield

    def report_device(self) -> None:
        precision = "bfloat16" if self.uses_bfloat16 else "float32"
        log.info("Embedding on the %s, in %s.", name_of(self.encoder.device), precision)

    def open_cache(self) -> EmbeddingCache | None:
        """For the weights as they are now. A user's own code may change under its weights."""
        config, encoder = self.config, self.encoder
        if not (config.cache and config.backbone != CUSTOM_BACKBONE and encoder.has_network):
            return None
        settings = config.backbone, config.pooling, *encoder.modality.stored().values()
        resizing = getattr(encoder.modality.stored().get("preprocessing"), "resizing", None)
        settings += (config.backbone_args, resizing) * bool(config.backbone_args or resizing)
        settings += ("bfloat16",) * self.uses_bfloat16
        settings += (type(self).__name__,) * (type(self) is not TorchRuntime)
        settings += ("held",) * (self.uses_bfloat16 and encoder.device.type != "cpu")
        recipe = hashlib.sha256(repr((version("openset"), version("pillow"), *settings)).encode())
        for tensor in encoder.state_dict().values():
            recipe.update(tensor.cpu().contiguous().numpy().data)
        return EmbeddingCache(recipe.hexdigest()[:32])


def runtime_for(encoder: Encoder, config: Config) -> TorchRuntime:
    """Training and predicting both get theirs here, so that the threshold suits the embeddings."""
    return TorchRuntime(encoder, config)


def _in_eval_mode(encoder: Encoder) -> Encoder:
    """Looking is quicker than setting."""
    return encoder.eval() if any(layer.training for layer in encoder.modules()) else encoder


def _power_of_two(count: int) -> int:
    """The smallest that is at least `count`."""
    return 1 << (count - 1).bit_length()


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
    whole = torch.from_numpy(large_array((len(samples), width)))
    for rank, share in enumerate(shares):
        whole[rank :: len(shares)] = share
    return whole
