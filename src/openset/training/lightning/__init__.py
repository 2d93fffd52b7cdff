"""The Lightning adapter: the modules, and the trainer that `train` sets up."""
