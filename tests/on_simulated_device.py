"""Makes the machine look like a large one: `pytest -p on_simulated_device FILE`.

`auto` chooses the simulated device, and a job that waits at all moves to 16 workers.
"""

import os

import simulated_device

from openset.data import prefetch
from openset.extensions.described import gan
from openset.runtime import devices
from openset.training.lightning import trainer

devices.ACCELERATORS = {simulated_device.NAME: lambda: True}
trainer.Trainer = gan.Trainer = simulated_device.trainer


def pytest_configure():
    os.environ["OPENSET_WORKERS"] = "16"
    prefetch.usable_cores = lambda: 16
    prefetch._WORTH_STARTING = prefetch._WORTH_REUSING = prefetch._LEAST_SHARE = 0
