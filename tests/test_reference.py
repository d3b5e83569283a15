import numpy as np
import pytest
from dense import motion_error, rms

import fastsr

SPOILED = {
    "another scene": fastsr.scenes.dead_leaves((64, 80), rng=9),
    "noise": np.random.default_rng(0).normal(3, 1, (64, 80)),
    "white": np.full((64, 80), 255),
    "missing": np.full((64, 80), np.nan),
}


@pytest.mark.parametrize("kind", SPOILED)
def test_a_spoiled_first_frame_is_left_out_and_the_run_can_be_repeated(burst, kind):
    frames = [SPOILED[kind].astype(np.float32), *burst.frames]
    result = fastsr.super_resolve(frames, 2)
    assert (result.reference, list(result.rejected)) == (1, [0])
    assert rms(result.image - fastsr.super_resolve(burst.frames, 2).image) < 0.5
    again = fastsr.super_resolve(frames, 2, motion=result.motion, lighting=result.lighting, **result.settings)
    assert again.reference == 1
    assert rms(again.image - result.image) < 0.01


def test_a_named_frame_is_never_swapped(burst):
    assert fastsr.super_resolve([SPOILED["another scene"], *burst.frames], 2, reference=0).used.tolist() == [0]
    with pytest.raises(ValueError, match="frame 0 cannot be the reference: it is blank"):
        fastsr.super_resolve([SPOILED["noise"], *burst.frames], 2, reference=0)


def test_a_black_frame_of_a_video_comes_out_black(burst):
    images = list(fastsr.super_resolve_video([*burst.frames[:2], np.zeros((64, 80)), *burst.frames[2:4]], 2, window=5))
    assert [np.abs(image).max() < 1e-3 for image in images] == [False, False, True, False, False]


def test_frames_that_drift_far_are_registered_through_their_neighbours():
    shifts = fastsr.Motion.from_shifts(np.outer(np.arange(8), (0.3, 8.3)))
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((380, 420)), 2, motion=shifts.matrices, margin=130)
    motion = fastsr.register(burst.frames, "translation", registration="direct")
    assert not motion.failures
    assert np.abs(motion.matrices - burst.matrices).max() < 0.1


def test_a_first_frame_of_another_season_misplaces_no_other(burst):
    frames = burst.frames.copy()
    frames[0] = 0.4 * frames[0] + 0.6 * fastsr.scenes.dead_leaves((64, 80), rng=4)
    motion = fastsr.register(frames, reference=0, refine=False)
    found, true = (np.linalg.inv(each[1]) @ each[1:] for each in (motion.matrices, burst.matrices))
    assert not motion.failures
    assert motion_error(found, true, (64, 80)).max() < 0.1
