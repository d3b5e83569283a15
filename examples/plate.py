"""
A number plate in compressed video
==================================

A drawn car passes a fixed camera, and 30 frames are stored as H.264. Its letters are a little over three pixels tall.
``roi`` follows the plate from the first frame on, and restores it alone.

Compression sets the limit. At the encoder's usual rate factor of 23, it has dropped most of the aliased detail, and the
digits stay in doubt. At 12 it has kept enough to read them. So work from the camera's own file, never from a copy.
"""

import numpy as np
from panels import baselines, show
from PIL import Image, ImageDraw, ImageFont

import fastsr

canvas = Image.new("L", (1600, 960), 95)
pen = ImageDraw.Draw(canvas)
pen.rounded_rectangle((380, 240, 1220, 720), 70, fill=60)
for top in range(290, 420, 36):
    pen.rectangle((600, top, 1000, top + 14), fill=20)
for left in (420, 1050):
    pen.rounded_rectangle((left, 290, left + 130, 400), 30, fill=190)
pen.rounded_rectangle((590, 490, 1010, 610), 10, fill=225, outline=20, width=5)
pen.text((800, 550), "KX68 BRZ", 25, ImageFont.load_default(72), "mm", stroke_width=1)
scene = np.asarray(canvas.reduce(4))

drive = fastsr.Motion.from_shifts(np.outer(np.arange(30), (-0.17, -0.41)))
top, left, rows, columns = roi = 20, 28, 24, 44
box = np.s_[4 * top : 4 * (top + rows), 4 * left : 4 * (left + columns)]

for rate_factor in (23, 12):
    camera = fastsr.Flaws(photons=4000, gamma=2.2, clipped=True, h264=rate_factor)
    clip = fastsr.simulate(scene, 4, motion=drive.matrices, noise=0.3, flaws=camera)

    result = fastsr.super_resolve(clip.frames, 4, roi=roi)
    print(result.verdict)

    images = {name: image[box] for name, image in baselines(clip.frames, 4, result.motion).items()}
    show(images | {f"fastsr, rate factor {rate_factor}": result.image}, clip.truth[box])
