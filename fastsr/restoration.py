"""From a checked request to a result: estimate the settings, then solve."""

from typing import Literal

import numpy as np

from fastsr.core.arrays import expect_temporaries
from fastsr.estimation.calibration import calibrate
from fastsr.model.burst import Burst
from fastsr.priors import Markov
from fastsr.registration.blocks import Blocks
from fastsr.request import Request
from fastsr.result import Result
from fastsr.solvers import ConjugateGradient
from fastsr.tiling.run import Delivery, run


def _check_device(burst: Burst, request: Request, delivery: Delivery) -> None:
    if burst.module is np:
        if burst.stack.on_device:
            raise ValueError('frames that lie on a GPU need device="cuda"')
        return
    host_only = {
        "block motion": isinstance(request.registration, Blocks),
        "stochastic descent": not isinstance(request.solver, ConjugateGradient),
        "a prior of your own": not isinstance(request.prior, Markov),
        "uncertainty or samples": "std" in delivery.outputs or delivery.samples is not None,
        "marginalize": request.marginalize,
    }
    if asked := [name for name, wanted in host_only.items() if wanted]:
        raise ValueError(f'device="cuda" does not offer {asked[0]}')


def restore(burst: Burst, request: Request, delivery: Delivery) -> Result:
    """Return the result of a request, with its image in ``delivery.outputs``."""
    _check_device(burst, request, delivery)
    expect_temporaries(delivery.memory / 10)
    plan, holdout_gain = delivery.executor.call(
        calibrate, burst.on("cpu"), request, 0.4 * delivery.memory, delivery.tile is not None
    )
    burst.shaded = plan.lighting
    outcome = run(burst, plan, delivery)
    camera, (costs, trusted) = plan.camera, outcome.totals()
    to_input = -burst.centre / burst.unit, 1 / burst.unit
    settings = {
        "psf": camera.psfs[0] if len(set(camera.psfs)) == 1 else camera.psfs,
        "noise": camera.noise.converted(*to_input),
    }
    status: Literal["stopped", "converged", "maxiter"] = (
        "stopped" if outcome.stopped else "converged" if outcome.converged else "maxiter"
    )
    return Result(
        image=delivery.outputs["image"],
        std=delivery.outputs.get("std"),
        samples=delivery.samples,
        motion=outcome.motion,
        lighting=plan.lighting.converted(*to_input),
        settings=settings | {"prior": plan.prior, "loss": plan.loss, "solver": request.solver},
        reference=request.reference,
        used=camera.frames,
        trust=trusted[:, 0] / np.maximum(trusted[:, 1], 1e-30),
        weights=outcome.weights,
        costs=costs,
        status=status,
        holdout_gain=holdout_gain,
        grid=plan.grid,
        tiles=outcome.tiles,
        _pitch=burst.pitch,
    )
