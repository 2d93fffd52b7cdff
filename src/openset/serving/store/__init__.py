"""What the service keeps on disk. docs/service.md describes the folder."""
