"""A TensorFlow that can do arithmetic in C++ and nothing else. It needs no numpy to run."""

from tensorflow.python.api import build_info, sum_of_squares

__all__ = ["build_info", "sum_of_squares"]
__version__ = "2.1.0"
