"""The solver for images that only serve an estimate."""

from fastsr.solvers import ConjugateGradient

_LINE_TOLERANCE = 0.3  # looser than the default, since such an image need not converge


def rough_solver(steps: int) -> ConjugateGradient:
    """Return a solver that takes so many steps, however little they change."""
    return ConjugateGradient(maxiter=steps, rtol=0, line_tolerance=_LINE_TOLERANCE)
