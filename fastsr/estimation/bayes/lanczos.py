"""The log determinant of a matrix that is known only by its products.

This is from Shashanka Ubaru, Jie Chen and Yousef Saad, "Fast Estimation of tr(f(A)) via Stochastic Lanczos Quadrature".
"""

from collections.abc import Callable

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.vectors import combine, dot

_STEPS = 30  # products for each draw


def log_determinant(product: Callable[[Array, Array], Array], like: Array, draws: int) -> float:
    """Estimate it for a positive definite matrix, whose ``product(vector, out)`` takes arrays shaped as `like` is.

    The draws are always the same, so differences have little noise.
    """
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(draws):
        vector = (rng.choice((-1, 1), like.shape) / np.sqrt(like.size)).astype(like.dtype)
        before, pushed, diagonal, beside = np.zeros_like(like), np.empty_like(like), [], [0.0]
        for _ in range(min(_STEPS, like.size)):
            combine(1, product(vector, pushed), -beside[-1], before, pushed)
            diagonal.append(dot(pushed, vector))
            beside.append(np.sqrt(dot(combine(1, pushed, -diagonal[-1], vector, pushed), pushed)))
            before, vector = vector, combine(1 / (beside[-1] + 1e-30), pushed, 0, pushed, before)
        nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
        total += vectors[0] ** 2 @ np.log(np.maximum(nodes, 1e-12 * nodes[-1]))
    return float(total * like.size / draws)
