"""What the gallery's examples share: the two plain methods that fastsr is set beside, and the picture."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import fastsr

BORDER = 12  # output pixels that not every frame sees, and that no score counts


def baselines(frames, scale, motion, masks=None):
    """Return the first frame enlarged by cubic splines, and the mean of all frames after enlarging and aligning them.

    The mean has the benefit of fastsr's motion, and leaves out what the masks hide.
    """
    shape = np.array(frames.shape[1:3])
    places = (np.indices(shape * scale) + 0.5) / scale - 0.5
    masks = np.ones(frames.shape[:3]) if masks is None else masks
    total = count = 0
    for frame, mask, flow in zip(frames, masks, motion.flow(frames.shape[1:3]), strict=True):
        sources = places
        for _ in range(2):  # the flow leads from the frame to the reference, and this inverts it
            sources = places - [ndimage.map_coordinates(each, sources, order=1, mode="nearest") for each in flow]
        weights = ndimage.map_coordinates(mask.astype(float), sources, order=1)[..., None] + 1e-6
        total, count = total + weights * _sampled(frame, sources), count + weights
    return {
        "Cubic interpolation": _sampled(frames[0], places).squeeze(),
        f"Aligned mean of {len(frames)}": (total / count).squeeze(),
    }


def _sampled(frame, places):
    planes = np.moveaxis(np.atleast_3d(frame), 2, 0)
    return np.dstack([ndimage.map_coordinates(plane, places, float, mode="nearest") for plane in planes])


def show(images, truth, crop=np.s_[:, :], limits=(0, 255), colours="gray"):
    """Draw a crop of three images and of the truth, each with the PSNR of the whole image."""
    low, high = limits
    panels = {
        f"{name}: {fastsr.psnr(image, truth, data_range=high - low, border=BORDER):.1f} dB": image
        for name, image in images.items()
    }
    rows, columns = truth[crop].shape[:2]
    _, grid = plt.subplots(2, 2, figsize=(9, 8.85 * rows / columns + 0.7), layout="constrained")
    for axes, (title, image) in zip(grid.flat, (panels | {"The scene": truth}).items(), strict=True):
        axes.imshow(((image[crop] - low) / (high - low)).clip(0, 1), colours, vmin=0, vmax=1, interpolation="lanczos")
        axes.set_title(title)
        axes.set_axis_off()
    plt.show()
