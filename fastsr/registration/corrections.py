"""Correcting motion that is known already, only as far as the pixels prove it wrong."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.kernels.alignment import ENTRIES
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, centring, richest
from fastsr.registration.gauss_newton import Equations

PROOF = 12.0
"""The variances that each parameter of a correction must explain. Noise alone explains about one."""


def proven(corrections: Array, model: str, equations: Equations, variances: Array, floor: float) -> Array:
    """Return which (K, 3, 3) corrections move a frame's detail further than its noise, and `floor` pixels, can."""
    centred = centring(equations.frame_shape)
    changes = centred @ corrections @ np.linalg.inv(centred)
    changes = (changes / changes[:, 2:, 2:] - np.eye(3)).reshape(-1, 9)[:, :ENTRIES]
    explained = np.einsum("ki,kij,kj->k", changes, equations.products[:, :ENTRIES, :ENTRIES], changes)
    return np.asarray(explained > PROOF * len(GENERATORS[model]) * variances + equations.steepness * floor**2)


def followed_by(motion: Motion, corrections: Array, model: str = "translation") -> Motion:
    """Return a motion, followed by `corrections` of some model: a matrix for each frame, or one for all."""
    matrices, nodes = corrections @ motion.matrices, motion.nodes
    if nodes is not None:  # a flow is in (row, col), and small enough for the linear part to carry it
        turns = np.broadcast_to(corrections, matrices.shape)[:, 1::-1, 1::-1]
        nodes = np.einsum("kab,kbij->kaij", turns, nodes).astype(np.float32, order="C")
    return replace(motion, matrices=matrices / matrices[:, 2:, 2:], nodes=nodes, model=richest(motion.model, model))
