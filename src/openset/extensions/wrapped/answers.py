"""Lets a wrapped classifier's own last layer name the class, whichever head gives the score."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.stages.stage import PostProcessor, Task


class OwnAnswers(PostProcessor):
    """The head decides only whether an input is of a class that was learned later."""

    weight: Tensor
    bias: Tensor
    outputs: Tensor  # classes x the most outputs that share a name, padded with one past the last

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.declare("weight", "bias")
        labels = torch.tensor(task.wrapped)
        of_class = [(labels == label).nonzero()[:, 0] for label in range(task.n_classes)]
        outputs = nn.utils.rnn.pad_sequence(of_class, batch_first=True, padding_value=len(labels))
        self.register_buffer("outputs", outputs)

    @staticmethod
    def is_needed(task: Task) -> bool:
        return any(label >= 0 for label in task.wrapped)

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        """The layer came with the classifier."""

    def take_over(self, earlier: Self) -> None:
        self.weight, self.bias = earlier.weight.cpu().clone(), earlier.bias.cpu().clone()

    def class_logits(self, embeddings: Tensor) -> Tensor:
        logits = functional.linear(embeddings, self.weight, self.bias)
        return functional.pad(logits, (0, 1), value=-1e30)[:, self.outputs].amax(2)

    def forward(self, embeddings: Tensor, probabilities: Tensor) -> Tensor:
        is_later = self.outputs[probabilities.argmax(1), :1] == len(self.bias)
        return torch.where(is_later, probabilities, self.class_logits(embeddings).softmax(1))
