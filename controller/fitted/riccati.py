"""The backward sweep of a quadratic value, which serves the regulator and, transposed, the Kalman filter."""

import numpy as np

from epochq.controller.plant import Floats


def riccati(a: Floats, b: Floats, q: Floats, r: Floats, doublings: int) -> Floats:
    """P after 2^doublings steps of `P <- Q + A'PA - A'PB (R + B'PB)^-1 B'PA`, by the doubling algorithm.

    Raises `LinAlgError` if it runs away.
    """
    g, p, identity = b @ np.linalg.solve(r, b.T), q, np.eye(len(a))
    for _ in range(doublings):
        through = np.linalg.inv(identity + g @ p)
        ahead = a @ through
        a, g, p, before = ahead @ a, g + ahead @ g @ a.T, p + a.T @ p @ through @ a, p
        if not np.abs(p).max() < 1e100:
            raise np.linalg.LinAlgError("the sweep ran away")
        if np.all(np.abs(p - before).diagonal() <= 1e-6 * p.diagonal()):
            break
    return (p + p.T) / 2
