import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

import fastsr
from fastsr import super_resolve_video


def pan(count, seed=0, noise=2.0):
    """Frames of a steady pan, and the true image of each."""
    scene = fastsr.scenes.dead_leaves((144, 176), rng=seed)
    shifts = np.arange(count)[:, None] * (0.19, 0.31)
    matrices = fastsr.Motion.from_shifts(shifts).matrices
    frames = fastsr.simulate(scene, 2, motion=matrices, margin=16, noise=noise).frames
    return frames, np.array([ndimage.shift(scene, -2 * shift, order=5)[16:-16, 16:-16] for shift in shifts])


def gain(image, frame, truth):
    cubic = ndimage.zoom(frame, 2, order=3, mode="reflect", grid_mode=True)
    return fastsr.psnr(image, truth, border=6) - fastsr.psnr(cubic, truth, border=6)


def test_every_frame_is_restored_in_its_own_position_without_flicker():
    frames, truths = pan(14)
    images = np.array(list(super_resolve_video(iter(frames), 2, window=7, psf=0.4)))
    gains = np.array([gain(*each) for each in zip(images, frames, truths, strict=True)])
    assert gains.min() > 3
    assert np.ptp(gains[3:-3]) < 1
    assert np.ptp((images - truths).mean(axis=(1, 2))) < 0.3


@pytest.mark.parametrize(("count", "window"), [(1, 5), (2, 9), (4, 1), (5, 2), (6, 4)])
def test_there_is_one_image_for_each_frame(count, window):
    frames, truths = pan(count)
    images = list(super_resolve_video(frames, 2, window=window, psf=0.4))
    assert min(gain(*each) for each in zip(images, frames, truths, strict=True)) > 0


def test_nothing_leaks_across_a_cut():
    frames, truths = (np.concatenate(parts) for parts in zip(pan(6), pan(6, seed=5, noise=5), strict=True))
    images = super_resolve_video(frames, 2, window=5, psf=0.4)
    assert min(gain(*each) for each in zip(images, frames, truths, strict=True)) > 1


def test_an_endless_clip_streams_in_constant_memory():
    frames, _ = pan(6)
    images = super_resolve_video((frame.copy() for frame in itertools.cycle([*frames, *frames[-2:0:-1]])), 2, window=3)
    held = []
    tracemalloc.start()
    for _ in itertools.islice(images, 16):
        gc.collect()  # also empties Python's lists of free objects, which grow for a while
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[12:]) < max(held[:6]) + 3 * frames[0].nbytes


def test_masks_follow_their_frames():
    frames, truths = pan(5)
    masks = np.random.default_rng(0).random(frames.shape) > 0.02
    spoiled = list(super_resolve_video(np.where(masks, frames, 1e4), 2, window=3, masks=iter(masks)))
    assert np.shape(spoiled) == truths.shape
    assert np.abs(spoiled - truths).max() < 100
    np.testing.assert_array_equal(spoiled, list(super_resolve_video(frames, 2, window=3, masks=masks)))


@pytest.mark.parametrize("keywords", [{"window": 0}, {"reference": 1}, {"motion": fastsr.Motion.from_shifts([(0, 0)])}])
def test_bad_keywords_are_refused_at_the_call(keywords):
    with pytest.raises((ValueError, TypeError), match=next(iter(keywords))):
        super_resolve_video(np.zeros((3, 9, 9)), 2, **keywords)


def test_neighbouring_windows_share_settings_until_the_noise_changes(monkeypatch):
    planned, plan_for = [], fastsr.video.plan_for
    monkeypatch.setattr("fastsr.video.plan_for", lambda *given: planned.append(True) or plan_for(*given))

    def leads(frames):
        planned.clear()
        return np.diff([0, *(len(planned) for _ in super_resolve_video(frames, 2, window=7))])

    quiet, noisy = (pan(10, noise=noise)[0] for noise in (2, 8))
    steady, changing = leads(quiet), leads([*quiet[:5], *noisy[5:]])
    assert steady.sum() <= 4
    assert not steady[5]
    assert changing[5]


def test_settings_follow_the_focus():
    frames, truths = pan(10)
    frames[:4] = ndimage.gaussian_filter(frames[:4], (0, 1.2, 1.2))
    images = list(super_resolve_video(frames, 2, window=3))
    gains = [gain(*each) for each in zip(images[5:9], frames[5:9], truths[5:9], strict=True)]
    assert min(gains) > 2
    assert np.ptp(gains) < 1.5
