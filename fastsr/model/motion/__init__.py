"""How frames move against the reference."""

from fastsr.model.motion.motion import Motion

__all__ = ["Motion"]
