"""Refining the motion of frames that were placed by their world coordinates, against a reconstruction."""

from dataclasses import replace

import numpy as np

from fastsr.model.camera import Camera
from fastsr.model.motion.models import anchored, plausible
from fastsr.registration.corrections import PROOF, followed_by, proven
from fastsr.registration.gauss_newton import Equations
from fastsr.request import Correction
from fastsr.solve.refinement import Comparisons

_FEW = 100  # samples, below which a frame lies beside the patches


def repointed(seen: Comparisons, correction: Correction, leverage: float) -> Camera:
    """Do as `refined_matrices`, but on corrections that follow a known motion, and keep only proven ones."""
    placed, model, floor = correction
    camera, shape = seen.estimate.camera, seen.estimate.burst.shape
    products, corrections = seen.products(), camera.motion.matrices @ np.linalg.inv(placed.matrices)
    used = camera.frames[Equations(products, corrections, shape).counts[camera.frames] > _FEW]
    anchors = np.flatnonzero((used == camera.reference) | (camera.reference is None))
    if len(used) < 2 or not len(anchors):
        return camera
    equations = Equations(products[used], corrections[used], shape)
    model = equations.simplest_model(PROOF) if model == "auto" else model
    boost = 1 / (1 - leverage)
    if not plausible(stepped := equations.solve(model, boost)[0], shape).all():
        return camera
    stepped = anchored(stepped, anchors, model, shape)
    # The reference's own error adds as much again.
    moved = proven(stepped, model, equations, 2 * boost * equations.variances, floor)
    corrections[used] = np.where(moved[:, None, None], stepped, np.eye(3))
    return replace(camera, motion=followed_by(placed, corrections, model if moved.any() else "translation"))
