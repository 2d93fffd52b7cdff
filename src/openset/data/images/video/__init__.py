"""Video files, cameras and streams, read with PyAV."""
