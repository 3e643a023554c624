"""Find a quantisation step with few, costly evaluations."""

from collections.abc import Callable
from math import inf, log, sqrt

#: No single move scales the step by more than this.
STRIDE = 50.0


def between(low: float, high: float, least: float, most: float) -> float:
    """The geometric middle of a bracket; where it is open, a move toward that side."""
    if low and high < inf:
        return sqrt(low * high)
    return min(2 * low, most) if low else max(min(high / 2, most), least)


def solve_power_law(
    rising: Callable[[float], float],
    goal: float,
    start: float,
    least: float,
    most: float,
    tolerance: float = 1e-3,
) -> float:
    """Where a rising function that is close to a power law reaches `goal`, by secants in logs."""
    x, slope, low, high = min(max(start, least), most), 1.3, 0.0, inf
    last = (0.0, 0.0)
    for _ in range(30):
        y = rising(x)
        low, high = (x, high) if y < goal else (low, x)
        if abs(y - goal) <= tolerance * goal or low >= most or high <= max(least, 1.002 * low):
            break
        if min(y, last[1]) > 0:
            slope = min(3.0, max(0.02, log(y / last[1]) / log(x / last[0])))
        last = (x, y)
        ratio = min(STRIDE, max(1 / STRIDE, goal / y)) if y > 0 else STRIDE
        x = min(max(x * min(STRIDE, max(1 / STRIDE, ratio ** (1 / slope))), least), most)
        if not low < x < high:
            x = between(low, high, least, most)
    return x
