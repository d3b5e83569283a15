"""The direct method: improving a guess of the motion and lighting, coarse to fine."""

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import corners, transform
from fastsr.kernels.alignment import TERMS
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, plausible
from fastsr.registration.gauss_newton import Equations, first_camera, gather
from fastsr.registration.photometry import relit
from fastsr.registration.pyramid import Level

_STEPS = 12  # at most, on each level
_SETTLED, _NEARLY_SETTLED = 0.02, 0.1  # pixels of a level: the step that ends the last stage, and any other


def up_to(model: str, most: str) -> str:
    """Return the simpler of two models."""
    return min(model, most, key=list(GENERATORS).index)


def descend(levels: list[Level], matrices: Array, model: str, shape: Shape) -> tuple[Array, Array, Array, Array]:
    """Take Gauss-Newton steps from the coarsest level to the finest.

    Return the matrices, the lighting, the last normal equations and the matrices at which they were gathered.
    """
    camera = first_camera(levels[0].lighting, np.maximum(levels[0].lighting[:, 0], 1))
    stages = [
        (levels[-1], up_to(model, "similarity")),
        *((level, up_to(model, "affine")) for level in levels[-2:0:-1]),
    ]
    points, products, gathered_at = corners(shape), np.zeros((len(matrices), TERMS, TERMS)), matrices.copy()
    matrices = matrices.copy()
    for level, stage_model in [*stages, (levels[0], model)]:
        moving = np.arange(len(matrices))
        enough = _SETTLED if level is levels[0] and stage_model == model else _NEARLY_SETTLED
        for _ in range(_STEPS):
            sampler = level.sampler(Motion(matrices[moving]))
            views = (level if len(moving) == len(matrices) else level.select(moving)).seen(sampler)
            products[moving] = gather(level.scene, sampler, views, camera[moving], shape)
            gathered_at[moving] = matrices[moving]
            equations = Equations(products[moving], gathered_at[moving], shape)
            stepped, lighting, _ = equations.solve(stage_model)
            sound = plausible(stepped, shape)
            distance = np.abs(transform(stepped, points) - transform(matrices[moving], points)).max(axis=(1, 2))
            matrices[moving[sound]] = stepped[sound]
            camera[moving, :2] = relit(camera[moving, :2], lighting)
            camera[moving, 2] = equations.limits
            if not len(moving := moving[sound & (distance > enough * level.step)]):
                break
    return matrices, camera[:, :2], products, gathered_at
