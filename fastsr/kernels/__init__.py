"""Numba kernels: arrays and scalars in, no objects.

A kernel's first two arguments are the range of its outer loop, for `fastsr.core.parallel.run`.
Arrays are C-contiguous, and nothing is bounds-checked: callers validate.
"""
