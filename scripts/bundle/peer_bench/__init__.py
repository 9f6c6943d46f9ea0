"""The parts of peer-bench.py. They need only PyTorch and the standard library."""
