"""DATA for a user's own Lightning `Trainer`."""

from typing import Any

from pytorch_lightning import LightningDataModule

from openset.data.sources import check_data
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.training.judging_batches import prediction_rows, test_part, validation_part
from openset.training.judging_steps import JudgingSteps


class OpenSetDataModule(LightningDataModule):
    """Any form of DATA. Classes, splits and batches follow the config of the `OpenSetModule`."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        if isinstance(data, PATH_TYPES):
            check_data(data)
        self.data = data

    def train_dataloader(self) -> Any:
        return self._module().train_dataloader()

    def val_dataloader(self) -> Any:
        module = self._module()
        if module.trainer.state.fn == "fit":
            return module.val_dataloader()
        return validation_part(module.model, self.data) if module.has_validation_part else [0]

    def test_dataloader(self) -> Any:
        return test_part(self._module().model, self.data)

    def predict_dataloader(self) -> Any:
        return prediction_rows(self._module().model, self.data)

    def _module(self) -> JudgingSteps:
        module = self.trainer and self.trainer.lightning_module
        if not isinstance(module, JudgingSteps):
            raise OpenSetError("pass this data module to a Trainer, with an OpenSetModule")
        return module
