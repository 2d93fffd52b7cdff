"""One batch's way from pixels to losses, and its capture as a CUDA graph."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from openset.backbones.encoders import as_images
from openset.model.classifier import OpenSetClassifier
from openset.training.augment import Augmentation, augment
from openset.training.auxiliary_task import AuxiliaryTask


class Step(nn.Module):
    """Its parameters are those that train, as `make_graphed_callables` needs."""

    def __init__(
        self,
        model: OpenSetClassifier,
        layer: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        tasks: list[AuxiliaryTask],
    ) -> None:
        super().__init__()
        self.encoder, self._loss, self._tasks = model.encoder, loss, tasks
        self.new_layers = nn.ModuleList([layer, *model.auxiliary_networks.values(), *tasks])
        if isinstance(loss, nn.Module):  # it may have weights to train, such as class centres
            self.new_layers.append(loss)
        self._model = (model,)  # in a tuple, torch does not take it for a submodule
        self._changes = Augmentation(**model.config.augment.model_dump(exclude_none=True))

    def forward(self, pixels: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, and 1 where it is rightly named."""
        images = pixels if pixels.is_floating_point() else as_images(pixels)
        images = augment(images, self._changes) if self.encoder.training else images
        for task in self._tasks:
            images, labels = task.change_batch(images, labels, rows)
        embeddings = self.encoder(images)
        logits = self.new_layers[0](embeddings)
        for task in self._tasks:
            logits = task.extend_logits(logits, embeddings)
        losses = self._loss(logits.float(), labels).expand(len(labels))  # a user's may be the mean
        labels = (
            labels.argmax(1) if labels.ndim > 1 else labels
        )  # as a loader with MixUp gives them
        for task in self._tasks:
            losses = losses + task.loss(*self._model, embeddings, images, labels)
        return losses, (logits.argmax(1) == labels).float()


class _InPrecision(nn.Module):
    """A graph must round the weights at each replay, so autocast may not keep them."""

    def __init__(self, step: Step, dtype: torch.dtype) -> None:
        super().__init__()
        self.step, self._dtype = step, dtype

    def forward(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        device, is_mixed = batch[0].device.type, self._dtype != torch.float32
        with torch.autocast(device, self._dtype, enabled=is_mixed, cache_enabled=False):
            return cast(tuple[Tensor, Tensor], self.step(*batch))


def captured(step: Step, batch_size: int, dtype: torch.dtype) -> nn.Module:
    """The step for training batches of that size, as one CUDA graph forwards and one backwards.

    A small network's hundreds of kernels take longer to launch than to run. Gradients are written
    to the same memory at each replay, so they cannot be accumulated over several batches.
    """
    encoder = step.train().encoder
    pixels = encoder.made_up_values(batch_size).to(encoder.device)
    labels, rows = (pixels.new_zeros(batch_size, dtype=torch.long) for _ in range(2))
    statistics = [buffer.clone() for buffer in step.buffers()]
    graphed = torch.cuda.make_graphed_callables(_InPrecision(step, dtype), (pixels, labels, rows))
    for buffer, before in zip(step.buffers(), statistics, strict=True):
        buffer.copy_(before)  # the trial runs have moved those of batch normalisation
    return cast(nn.Module, graphed)
