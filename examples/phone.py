"""
A handheld phone burst
======================

Twelve colour JPEGs, with hand shake, a rolling shutter, photon noise and the phone's own sharpening. fastsr is told
only the scale. The scene is NASA's portrait of Eileen Collins, which is in the public domain.
"""

from panels import baselines, show
from skimage import data

import fastsr

phone = fastsr.Flaws(shake=1, wobble=0.1, photons=4000, gamma=2.2, clipped=True, sharpening=0.5, jpeg=90)
burst = fastsr.simulate(data.astronaut(), 3, count=12, noise=0.2, margin=10, flaws=phone)

result = fastsr.super_resolve(burst.frames, 3)
print(result)

images = baselines(burst.frames, 3, result.motion) | {"fastsr": result.image}
show(images, burst.truth, crop=(slice(30, 250), slice(130, 470)))
