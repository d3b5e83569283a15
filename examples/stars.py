"""
Dithered stars, with photometry
===============================

Sixteen undersampled exposures of a drawn field, with photon noise and cosmic rays. Close pairs come apart, the rays
go, and each star keeps its flux.
"""

import numpy as np
from panels import baselines, show
from scipy import ndimage

import fastsr

burst = fastsr.simulate(fastsr.scenes.stars((360, 360)), 3, count=16, noise=0.5, flaws=fastsr.Flaws(photons=5000))
frames = burst.frames + 150 * (np.random.default_rng(0).random(burst.frames.shape) < 0.001)

result = fastsr.super_resolve(frames, 3)
print(result)

images = baselines(frames, 3, result.motion) | {"fastsr": result.image}
show(images, burst.truth, crop=np.s_[100:220, 80:270], limits=(0, 120))

# %%
# Sum the light within five output pixels of each star, less the sky, and compare it with the same sum in the scene.

peaks = (burst.truth == ndimage.maximum_filter(burst.truth, 11)) & (burst.truth > 30)
rows, columns = np.nonzero(peaks[12:-12, 12:-12])
aperture = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5


def fluxes(image):
    """Return each star's sum over the aperture."""
    return ndimage.correlate(image - np.median(image), aperture)[rows + 12, columns + 12]


for name, image in images.items():
    ratios = fluxes(image) / fluxes(burst.truth)
    print(f"{name}: {ratios.mean():.1%} of the flux of {len(ratios)} stars, with a scatter of {ratios.std():.1%}")
