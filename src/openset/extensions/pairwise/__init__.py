"""The pairwise network of Shu, Xu and Liu 2018, which `discover --method pcn` uses."""
