"""Each generation of CUDA, loaded under a stand-in driver."""
