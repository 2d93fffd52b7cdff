"""Makes `auto` choose the simulated device. For any test: `pytest -p on_simulated_device FILE`."""

import simulated_device

from openset.extensions.described import gan
from openset.runtime import devices
from openset.training.lightning import trainer

devices.ACCELERATORS = {simulated_device.NAME: lambda: True}
trainer.Trainer = gan.Trainer = simulated_device.trainer
