"""
Dim fluorescence
================

Forty frames of drawn filaments and vesicles on a stage that drifts. A filament gives about ten photons to a pixel.

The printed verdict is too modest here: the noise of held-out frames hides most of what the image gains.
"""

import numpy as np
from panels import baselines, show
from scipy import ndimage

import fastsr

random = np.random.default_rng(0)
headings = random.uniform(0, 2 * np.pi, (30, 1)) + random.normal(0, 0.02, (30, 900)).cumsum(axis=1)
paths = random.uniform(0, 300, (2, 30, 1)) + 0.25 * np.stack([np.sin(headings), np.cos(headings)]).cumsum(axis=2)
dye = np.histogram2d(*paths.reshape(2, -1), 300, [(0, 300)] * 2)[0]
dye[tuple(random.integers(0, 300, (2, 80)))] += 30
sample = 1 + 15 * ndimage.gaussian_filter(dye, 1)  # photons to a frame pixel

drift = fastsr.Motion.from_shifts(np.r_[[(0, 0)], random.normal(0.05, 0.25, (39, 2)).cumsum(axis=0)])
series = fastsr.simulate(sample, 2, motion=drift.matrices, psf=0.5, noise=1, flaws=fastsr.Flaws(photons=1, white=1))

result = fastsr.super_resolve(series.frames, 2)
print(result)

images = baselines(series.frames, 2, result.motion) | {"fastsr": result.image}
show(images, series.truth, crop=np.s_[80:210, 50:250], limits=(0, 45), colours="magma")
