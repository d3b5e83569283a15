"""Train the learned prior that ships in the package. It needs scikit-image for its sample pictures.

python tools/train_prior.py fastsr/priors/learned/model.json
"""

import sys
from pathlib import Path

import numpy as np
import skimage
from PIL import Image

from fastsr import scenes
from fastsr.core.arrays import Array
from fastsr.priors.learned.examples import examples
from fastsr.priors.learned.experts import Model
from fastsr.priors.learned.parameters import first_experts
from fastsr.priors.learned.prior import SCALES
from fastsr.priors.learned.training import gains, train

# Each is CC0 or in the public domain, and is given with how often it is used.
SAMPLES = {"astronaut": 4, "brick": 1, "camera": 4, "chelsea": 2, "coffee": 4, "grass": 2, "gravel": 1}
SAMPLES |= {"hubble_deep_field": 1, "rocket": 2, "text": 1}
LESSONS, STEPS, TAPS = 600, 900, 192


def pictures(random: np.random.Generator) -> list[Array]:
    """Return drawn scenes, and the samples at smaller sizes, which hide their own blur and compression."""
    found = [scenes.dead_leaves((384, 384), rng=random), scenes.chart((480, 720))]
    for name, count in SAMPLES.items():
        grey = Image.fromarray(np.atleast_3d(getattr(skimage.data, name)()).mean(axis=2, dtype=np.float32))
        for factor in random.uniform(max(0.35, 100 / min(grey.size)), 0.9, count):
            size = round(factor * grey.width), round(factor * grey.height)
            found.append(np.asarray(grey.resize(size, random.choice([Image.Resampling.LANCZOS, Image.Resampling.BOX]))))
    return found


def main(path: Path) -> None:
    """Fit each scale, print its gain on other bursts of the same pictures, and write the model."""
    banks = {}
    for scale in SCALES:
        random = np.random.default_rng(scale)
        images = pictures(random)
        course, exam = examples(images, scale, LESSONS, random), examples(images, scale, 96, random)
        banks[scale] = train(first_experts(scale), course, STEPS, random, taps=TAPS)
        print(f"scale {scale}: median gain {np.median(gains(banks[scale], exam)):.2f} dB", flush=True)
    path.write_text(Model.of(banks).text, "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
