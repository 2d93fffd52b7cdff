"""The machine: devices, processes, messages, safe writing and the cache."""
