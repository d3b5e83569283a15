"""The widest PSF that the sharpest texture in the patches allows.

Hardly any texture has more power at fine waves than at coarse ones. A blur of the variance v lowers the power at
the frequency f by ``exp(-v f**2)``, so each block whose fine waves stand above the noise sets a bound on v.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.estimation.features.spectrum import seen_by
from fastsr.estimation.survey import Survey

_SIDE = 20  # frame pixels of a block, which leaves about 20 independent waves in the coarse band
_COARSE, _FINE = (0.4, 1.4), ((2.1, 2.7), (2.7, 3.4))  # radians a frame pixel
_NOISY = 2.5  # times its mean, which the noise of a band exceeds in no block


def widest_sigma(survey: Survey) -> float:
    """Return the bound in frame pixels. It is infinite if no block has any fine detail."""
    from scipy.fft import rfft2

    estimate = survey.estimate
    (boxes, noise), scale = seen_by(estimate, survey.folds[0]), estimate.scale
    rows, columns = np.minimum(_SIDE * scale, boxes.shape[1:]).astype(int)
    blocks = sliding_window_view(boxes, (rows, columns), axis=(1, 2))[:, :: rows // 2, :: columns // 2]
    window = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1]).astype(boxes.dtype)
    waves = rfft2((blocks - blocks.mean(axis=(3, 4), keepdims=True)) * (window / np.linalg.norm(window)))
    down, right = 2 * np.pi * np.fft.fftfreq(rows) * scale[0], 2 * np.pi * np.fft.rfftfreq(columns) * scale[1]
    squares = np.add.outer(down**2, right**2)
    powers, variance = np.square(np.abs(waves)), np.inf

    def band(low: float, high: float) -> tuple[Array, float]:
        within = (low**2 <= squares) & (squares < high**2)
        return powers[..., within].sum(axis=-1) / max(within.sum(), 1), (low**2 + high**2) / 2

    coarse, start = band(*_COARSE)
    for fine, square in (band(*edges) for edges in _FINE):
        if (ratios := (fine - _NOISY * noise) / (coarse + noise)).max() > 0:
            variance = min(variance, -np.log(ratios.max()) / (square - start))
    return float(np.sqrt(max(variance, 0)))
