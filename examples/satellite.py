"""
A satellite series with clouds
==============================

Twelve dates of drawn farmland in three bands, each with its own brightness and its own clouds. The masks mark the thick
of the clouds and, as real ones do, miss their thin edges.
"""

import numpy as np
from panels import baselines, show
from scipy import ndimage, spatial

import fastsr

random = np.random.default_rng(0)
pixels = np.moveaxis(np.indices((720, 720)), 0, -1) @ [[0.96, 0.28], [-0.28, 0.96]]
farms = random.uniform(0, 720, (260, 2)) @ [[0.96, 0.28], [-0.28, 0.96]]
distances, fields = spatial.KDTree(farms).query(pixels, 2, p=np.inf)
crops = random.uniform((50, 80, 40), (170, 150, 90), (260, 1, 3))[fields[..., 0], 0]
crops[np.diff(distances)[..., 0] < 2.5] = 200, 190, 170  # roads
land = crops.reshape(360, 2, 360, 2, 3).mean(axis=(1, 3)) * (
    0.75 + fastsr.scenes.dead_leaves((360, 360))[..., None] / 512
)

series = fastsr.simulate(land, 3, count=12, motion="translation", lighting=0.05, flaws=fastsr.Flaws(photons=5000))
weather = ndimage.gaussian_filter(random.standard_normal(series.frames.shape[:3]), (0, 7, 7))
clouds = (weather / weather.std() - 0.7).clip(0, 1)
frames = series.frames + clouds[..., None] * (250 - series.frames)
clear = clouds < 0.1

result = fastsr.super_resolve(frames, 3, masks=clear)
print(result)

images = baselines(frames, 3, result.motion, clear) | {"fastsr": result.image}
show(images, series.truth, crop=np.s_[90:250, 60:310])
