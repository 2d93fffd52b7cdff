"""What the benchmarks share: data sets, timing, the baseline and the file of figures."""
