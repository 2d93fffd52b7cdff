"""DATA for Lightning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from openset.backbones import Encoder
from openset.classifier import OpenSetClassifier
from openset.config import Config
from openset.data.named_sets import is_named_set
from openset.data.prefetch import usable_cores
from openset.data.sample import Sample
from openset.data.sources import check_data, has_test_part, read_samples
from openset.data.splits import Role
from openset.data.survey import survey, survey_records
from openset.distributed import Team
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.files import PATH_TYPES
from openset.training.classes import choose_classes, usable_classes
from openset.training.loading import BalancedSampler, Batch, Pictures, already_collated
from openset.training.plan import Plan, make_plan
from openset.training.start import starting_encoder
from openset.training.tabular import read_table

_MAX_WORKERS = 8


class OpenSetDataModule(LightningDataModule):
    """Any form of DATA. Classes, splits and batches follow the config of the `OpenSetModule`."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        if isinstance(data, PATH_TYPES):
            check_data(data)
        self.data = data
        self.held_out: list[str] = []
        self._prepared: tuple[Plan, Config, Encoder] | None = None

    @property
    def plan(self) -> Plan:
        return self._state[0]

    @property
    def _state(self) -> tuple[Plan, Config, Encoder]:
        if self._prepared is None:
            raise OpenSetError("pass this data module to Trainer.fit, with an OpenSetModule")
        return self._prepared

    def read(
        self, config: Config, backbone: nn.Module | None, reused: Encoder | None
    ) -> tuple[list[Sample], Encoder]:
        """The samples of the known classes and the catch-all, and the encoder to start from."""
        if config.label:
            samples, self.held_out, encoder = read_table(self.data, config, reused)
            return samples, encoder
        if not isinstance(self.data, PATH_TYPES):
            raise OpenSetError("a data frame needs label=COLUMN; arrays are given as (X, y)")
        team = Team.current()
        if team.size > 1 and is_named_set(self.data):
            # One process downloads; the others wait for it.
            team.first_does(lambda: len(read_samples(self.data, "train", config.data_root)))
        samples = read_samples(self.data, "train", config.data_root)
        chosen, self.held_out = choose_classes(samples, config)
        return chosen, reused or starting_encoder(config, chosen, backbone)

    def divide(
        self,
        samples: list[Sample],
        config: Config,
        encoder: Encoder,
        source: OpenSetClassifier | None,
    ) -> Plan:
        """Check and split the samples. `source` is the model whose backbone is reused."""
        size = encoder.preprocessing.size
        fits_in_memory = len(samples) * size * size * 3 <= config.training.memory_mb * 2**20
        if config.label:
            pictures = survey_records(samples)
        else:
            pictures, encoder.preprocessing = survey(
                samples,
                encoder.preprocessing,
                fix_ranges=not (source and source.history.backbone_trained),
                keep_pixels=config.mode != "frozen" and fits_in_memory,
            )

        def embed_frozen(batch: Sequence[Sample]) -> Tensor:
            frozen = config.model_copy(update={"mode": "frozen"})
            return embed(encoder, batch, frozen, team=Team.current()).complete(batch)

        plan = make_plan(
            pictures,
            usable_classes(samples, [picture.sample for picture in pictures]),
            config,
            embed_frozen,
            set_test_aside=bool(config.known or config.hold_out)
            and (bool(config.label) or not has_test_part(self.data)),
            source=source,
        )
        self._prepared = plan, config, encoder
        return plan

    def train_dataloader(self) -> DataLoader[Any]:
        _, config, _ = self._state
        if config.mode == "frozen":
            return DataLoader([0])  # type: ignore[arg-type]  # Lightning wants a batch to skip
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        dataset = self._dataset(Role.FIT)
        sampler = BalancedSampler(
            dataset,
            config.training.batch_size,
            config.seed,
            Team.current(),
            # On resuming, Lightning starts the workers before it restores its own epoch count.
            lambda: len(module.model.history.curves),
        )
        return self._loader(dataset, sampler=sampler, batch_size=sampler.batch_size)

    def val_dataloader(self) -> DataLoader[Batch] | list[Any]:
        plan, config, encoder = self._state
        if config.mode == "frozen" or Role.TUNE not in plan.roles:
            return []
        return self._loader(self._dataset(Role.TUNE), batch_size=encoder.batch_size)

    def _dataset(self, role: Role) -> Pictures:
        plan, _, encoder = self._state
        rows = np.flatnonzero(plan.roles == role)
        return Pictures(
            [plan.pictures[row] for row in rows], plan.labels[rows], encoder.preprocessing
        )

    def _loader(self, dataset: Pictures, **options: Any) -> DataLoader[Batch]:
        plan, config, encoder = self._state
        workers, in_memory = config.training.workers, plan.pictures[0].pixels is not None
        if workers is None:
            workers = 0 if in_memory else min(_MAX_WORKERS, usable_cores() - 1)
        resident = in_memory and not workers and encoder.device.type != "cpu"
        if resident:
            dataset.keep_on(encoder.device)
        return DataLoader(
            dataset,
            collate_fn=already_collated,  # type: ignore[arg-type]
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=encoder.device.type == "cuda" and not resident,
            generator=torch.Generator(),  # so that starting a loader draws no shared random number
            **options,
        )
