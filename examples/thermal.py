"""
A thermal camera
================

Each pixel and each column of a microbolometer has an offset of its own, and a few pixels are dead. Those stay with the
sensor while the scene moves, which is how fastsr tells them from it. The scene is Lav Varshney's photograph (CC0),
taken as temperatures.
"""

import numpy as np
from panels import baselines, show
from skimage import data

import fastsr

burst = fastsr.simulate(255 - data.camera(), 3, count=24, psf=0.45, shift=4, margin=16, flaws=fastsr.Flaws(pattern=6))
frames = burst.frames.copy()
frames[:, *np.random.default_rng(0).integers(0, 160, (2, 20))] = 0

result = fastsr.super_resolve(frames, 3)
print(result)

images = baselines(frames, 3, result.motion) | {"fastsr": result.image}
show(images, burst.truth, crop=np.s_[40:240, 100:410], colours="inferno")
