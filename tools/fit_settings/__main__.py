"""Fit the model that chooses the PSF and the prior. It needs scikit-image for its sample pictures.

    python -m tools.fit_settings fastsr/estimation/fitted.json --cache DIRECTORY

Each burst is solved near the settings of someone who knows its camera, and then again near those of the model so far.
That takes about 70 minutes of one core's time, and 20 GB in the cache, which lets an interrupted run go on.
"""

import json
import pickle
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.files import replacing
from fastsr.estimation.fitted import Network
from tools.fit_settings.bursts import shoot
from tools.fit_settings.lessons import Lesson, Slopes
from tools.fit_settings.network import fit, losses

BURSTS, PASSES = 7400, 2
_HELD = 10  # one lesson in so many is held out, for the figure that is printed


def _cached(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        with replacing(path, overwrite=True) as draft:
            draft.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def study(cache: Path, pass_: int, network: Network | None, seed: int) -> tuple[dict[str, float], Slopes] | None:
    """Return the inputs of one burst, and its slopes near the network's choice."""
    with parallel.using(1):
        lesson = _cached(cache / f"{seed}.lesson", lambda: Lesson.of(shoot(seed)))
        if lesson is None:
            return None
        inputs, random = lesson.inputs(), np.random.default_rng([seed, pass_, 2])
        centre = network(inputs) if network else lesson.informed()
        return inputs, _cached(cache / f"{seed}.{pass_}.slopes", lambda: lesson.slopes(centre, random))


def write(network: Network, path: Path) -> None:
    """Store a network, with a line for each row."""

    def text(values: Array) -> str:
        if values.ndim == 1:
            return json.dumps([float(f"{each:.3g}") for each in values], separators=(",", ":"))
        return "[\n" + ",\n".join(map(text, values)) + "\n]"

    arrays = (f'"{name}": {text(getattr(network, name))}' for name in network._fields[1:])
    path.write_text("{" + ",\n".join([f'"names": {json.dumps(network.names)}', *arrays]) + "}\n", "utf-8")


def main(path: Path, cache: Path, count: int, passes: int) -> None:
    """Take the passes, print what each fit gains on bursts that it has not seen, and write the last network."""
    network, slopes = None, []
    cache.mkdir(parents=True, exist_ok=True)
    for pass_ in range(passes):
        with ProcessPoolExecutor() as pool:
            found = filter(None, pool.map(partial(study, cache, pass_, network), range(count), chunksize=10))
            inputs, new = zip(*found, strict=True)
        slopes.append(new)
        centres, grams = (np.array([[each[part] for each in one] for one in slopes]).swapaxes(0, 1) for part in (0, 1))
        held = np.arange(len(inputs)) % _HELD == 0
        seen = [each for each, out in zip(inputs, held, strict=True) if not out]
        network = fit(seen, centres[~held], grams[~held])
        gains = 10 * np.log10(grams[:, 0, 0, 0]) - losses(np.array(list(map(network, inputs))), centres, grams)[0]
        fitted, unseen = gains[~held].mean(), gains[held].mean()
        print(f"dB over knowing the camera: {fitted:.2f}, and held out {unseen:.2f}", flush=True)
        write(network, path)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--bursts", type=int, default=BURSTS)
    parser.add_argument("--passes", type=int, default=PASSES)
    options = parser.parse_args()
    main(options.path, options.cache, options.bursts, options.passes)
