"""How many cores this process may keep busy. Imports no torch."""

import os

from joblib import cpu_count


def usable_cores() -> int:
    """Within its affinity and a container's quota, and shared with `torchrun`'s other processes."""
    return max(1, int(cpu_count()) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
