"""
The operator in your own solver
===============================

`fastsr.ImagingOperator` is the camera as a scipy ``LinearOperator``. Here it drives scipy's L-BFGS-B, with bounds
that no built-in solver has: print lies between the grey of its ink and that of its paper. fastsr's default run gives
the motion, the PSF and the prior.
"""

import numpy as np
from panels import baselines, show
from scipy.optimize import Bounds, minimize

import fastsr

burst = fastsr.simulate(fastsr.scenes.chart((360, 540)), 3, count=16, flaws=fastsr.Flaws(photons=20000))
found = fastsr.super_resolve(burst.frames, 3)

W = fastsr.ImagingOperator(burst.frames.shape[1:], 3, found.motion, found.settings["psf"], dtype=np.float64)
normal, pull = W.normal(), W.T @ burst.frames.ravel()  # the frames are folded once, and not read again


def cost(image):
    """Return ``|W x - y|² / 2 + prior(x)`` less a constant, and its gradient."""
    product = normal @ image
    penalty, slope = found.settings["prior"].evaluate(image.reshape(W.image_shape))
    return image @ (product / 2 - pull) + penalty, product - pull + slope.ravel()


start = np.full(W.shape[1], burst.frames.mean())
image = minimize(cost, start, method="L-BFGS-B", jac=True, bounds=Bounds(20, 235), options={"maxiter": 40}).x

images = baselines(burst.frames, 3, found.motion) | {"L-BFGS-B within bounds": image.reshape(W.image_shape)}
show(images, burst.truth, crop=np.s_[150:310, 245:495])
