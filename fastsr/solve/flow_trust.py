"""What the errors of an estimated flow mean for the weights and for the prior."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.losses import Loss, Robust
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.registration.flow_pairs import SMOOTH
from fastsr.solve.estimate import Estimate

# tools/check_flow.py shows what halving or doubling these costs.
_STRAIN = 0.15  # pixels to a pixel, at which samples keep half their weight
_HIDDEN_FINE, _HIDDEN_SMOOTH = 0.9, 0.6  # of the noise
_SHARED = 0.6  # doublings of the prior to one of the frames
_NEAR, _FAR = 6, 30  # frames: up to which they agree, and beyond which they have lost their weight anyway

_AROUND = 4  # nodes around one that its trust depends on


def has_edges(motion: Motion) -> bool:
    """Return whether a flow was estimated, and is fine enough to follow things that move by themselves."""
    return motion.model == "dense" and motion.dense and motion.spacing < SMOOTH


def is_coarse(motion: Motion) -> bool:
    """Return whether a flow was estimated on nodes so far apart that each has hundreds of samples."""
    return motion.model == "dense" and motion.dense and motion.spacing > SMOOTH


def nearby(motion: Motion, frames: Array) -> Array:
    """Return which frames have a flow that goes at most twice as far as that of the two nearest ones.

    Things change as they move, so those are the frames near in time, whatever their order.
    Where all frames stray alike, as through turbulent air, all are near.
    """
    if not has_edges(motion):
        return np.ones(len(frames), bool)
    travels = np.abs(np.asarray(motion.nodes)[frames, :, ::_AROUND, ::_AROUND]).mean(axis=(1, 2, 3), dtype=float)
    nearest = np.sort(travels[travels > 0])[:2]
    return np.asarray(travels <= 2 * nearest.sum() / max(len(nearest), 1))


def hidden_error(motion: Motion) -> float:
    """Return how many times the measured noise a prior must allow for.

    A flow has errors of its own, which frames share with their neighbours and so do not reveal.
    """
    smooth = motion.model == "dense" and motion.spacing >= SMOOTH
    return 1 + motion.dense * (_HIDDEN_SMOOTH if smooth else _HIDDEN_FINE)


def shared_error(motion: Motion, count: int) -> float:
    """Return by how many doublings a prior must be stronger for `count` frames than if they all agreed.

    Things change as they move, and the frames on one side in time all see the same change.
    """
    return _SHARED * float(np.log2(np.clip(count / _NEAR, 1, _FAR / _NEAR))) * has_edges(motion)


def trust_at_nodes(nodes: Array, spacing: int) -> Array:
    """Return the (view, row, col) share of their weight that samples keep at (view, 2, row, col) nodes.

    Rigid things do not stretch. Where a flow does, it spans the edge of a moving thing, squeezes what the reference
    does not show into a gap, or follows something that changes its shape.
    """
    difference, same = np.array([-0.5, 0, 0.5]) / spacing, np.ones(1)
    down, right = Blur([(difference, same)])(nodes), Blur([(same, difference)])(nodes)
    strain = np.square(down[:, 0]) + np.square(right[:, 1]) + np.square(down[:, 1] + right[:, 0]) / 2
    return np.asarray(1 / (1 + Blur.gaussian(1.0)(strain) / _STRAIN**2))


def with_flow_trust(masks: Array | None, sampler: Sampler, estimate: Estimate, loss: Loss) -> Array | None:
    """Return the masks of some views, lessened where their flow is in doubt. A flow that the user made is not."""
    motion, burst = estimate.camera.motion, estimate.burst
    if not (has_edges(motion) and isinstance(loss, Robust)):
        return masks
    nodes, corners = sampler.node_windows(_AROUND)
    at_nodes = trust_at_nodes(nodes, motion.spacing).astype(burst.dtype)
    trust = sampler.from_nodes(to_module(at_nodes, burst.module), corners)
    return trust if masks is None else np.multiply(trust, masks, out=trust)
