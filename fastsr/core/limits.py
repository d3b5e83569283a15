"""The largest input that fastsr takes. A few bytes of header can declare any size, and lists grow with it."""

import math

MOST_FRAMES = 5_000_000
MOST_FRAME_PIXELS = 100_000_000_000
MOST_CHANNELS = 50_000
MOST_PICTURE_PIXELS = 2_000_000_000  # PNG, JPEG and their like decode only whole


def excess(shape: tuple[int, ...]) -> str | None:
    """Say how (frame, row, col, channel), or the start of it, is past a limit. Return None if it is within all."""
    parts = {
        "frames": (shape[:1], MOST_FRAMES),
        "pixels in a frame": (shape[1:3], MOST_FRAME_PIXELS),
        "channels": (shape[3:], MOST_CHANNELS),
    }
    for what, (lengths, most) in parts.items():
        if (count := math.prod(map(int, lengths))) > most:
            return f"{count:,} {what} are more than the limit of {most:,}"
    return None
