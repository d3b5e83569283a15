"""A simulated camera, for experiments in which the right answer is known.

It shares no code with the imaging operator on purpose: frames made by the model that inverts them flatter it.
"""

from fastsr.simulation.camera import Simulation, simulate
from fastsr.simulation.flaws import Flaws

__all__ = ["Flaws", "Simulation", "simulate"]
