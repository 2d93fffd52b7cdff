"""One ONNX file from pixels to verdict: writing it, quantising it, and running it without torch."""
