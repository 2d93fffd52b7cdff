"""Finding, reading, checking and splitting inputs."""
