"""Show the decibels that halving or doubling each tuning number of dense motion gains, on scenes drawn here.

Run it as ``python tools/check_flow.py``. A number should be moved once one of its two figures is plainly positive.
"""

from unittest import mock

import numpy as np
from scipy import ndimage

import fastsr
from fastsr.registration import flow_pairs, flow_regions, flow_step
from fastsr.solve import flow_trust, refinement

NUMBERS = {
    flow_pairs: ["_ROUGHNESS", "_SMOOTH_ROUGHNESS", "_JUMP", "_ALIASING", "_PATCH", "_INERTIA"],
    flow_regions: ["_PLACE", "_WORSE", "_DISPLACEMENT", "_REGION", "_OVERFIT", "_SLIGHT", "_BROAD"],
    flow_step: ["_STILL", "_REGION"],
    refinement: ["_ROUGHNESS", "_JUMP", "_LOOSENING"],
    flow_trust: ["_STRAIN", "_HIDDEN_FINE", "_HIDDEN_SMOOTH", "_SHARED"],
}
SCALE, SIDE, COUNT, PSF = 3, 240, 11, 0.38


def burst(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return frames and their truth: of a disc that moves and bends, or for odd seeds of a rolling shutter."""
    rng, places = np.random.default_rng(seed), np.indices((SIDE, SIDE), float)
    ground, thing = (fastsr.scenes.dead_leaves((SIDE, SIDE), rng=rng).astype(float) for _ in range(2))
    velocity, scenes = rng.uniform(-4, 4, (2, 1, 1)), []
    for time in range(COUNT):
        still = places + bool(time) * rng.uniform(-5, 5, (2, 1, 1))
        still += seed % 2 * bool(time) * np.sin(places[0] / 40 + rng.uniform(0, 7, (2, 1, 1)))
        moving = still + time * (velocity + np.sin(still[::-1] / 20))
        cover = (1 - seed % 2) * np.clip(60 - np.hypot(*(moving - SIDE / 2)), 0, 1)
        behind, before = (ndimage.map_coordinates(*each, mode="mirror") for each in ((ground, still), (thing, moving)))
        scenes.append(behind + cover * (before - behind))
    frames = ndimage.gaussian_filter(scenes, (0, PSF * SCALE, PSF * SCALE))[:, 1::SCALE, 1::SCALE]
    return frames + rng.normal(0, 2, frames.shape), scenes[0]


def main() -> None:
    """Print a line for each number."""
    bursts = [burst(seed) for seed in range(6)]

    def score() -> float:
        images = (fastsr.super_resolve(frames, SCALE, psf=PSF, reference=0).image for frames, _ in bursts)
        return float(np.mean([fastsr.psnr(image, truth) for image, (_, truth) in zip(images, bursts, strict=True)]))

    print(f"{(usual := score()):.2f} dB as they are")
    for module, names in NUMBERS.items():
        for name in names:
            gains = []
            for factor in (0.5, 2):
                with mock.patch.object(module, name, getattr(module, name) * factor):
                    gains.append(f"{score() - usual:+.2f}")
            print(f"{module.__name__}.{name}", *gains, flush=True)


if __name__ == "__main__":
    main()
