"""The smallest decomposition of one tensor that meets an error."""

from dataclasses import replace
from math import prod

from multilinear.algebra.types import Shape
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.rank_table import THOROUGH_UP_TO, cheapest, rank_table
from multilinear.solvers.spectrum import Keep
from multilinear.sources.progress import stage

#: A mode this short is cheaper to keep whole than to risk cutting too early.
SHORT_MODE = 16


def smallest_hosvd(data: Data, budget: float, *, sequential: bool = True) -> Decomposition:
    """An HOSVD whose squared error is within `budget`, with the budget split for the least size.

    A roomy HOSVD comes first. Its core prices every way to cut it further, so that neither the
    order of the modes nor an even split decides the ranks.
    """
    shape, memory = data.shape, data.source.memory
    thorough = prod(shape) <= THOROUGH_UP_TO
    even_share = budget / (data.energy or 1.0) / len(shape)
    roomy = Keep(lose_share=even_share / (10 if thorough else 4))
    thin = hosvd.thin_ranks(shape)
    keeps = {
        axis: replace(roomy, rank=thin[axis]) if shape[axis] <= SHORT_MODE else roomy
        for axis in sorted(thin, key=shape.__getitem__)
    }
    with stage("Choosing ranks"):
        if not sequential:
            return trimmed(hosvd.classic(data, keeps), shape, budget, memory)
        found = hosvd.sequential(data, keeps, judged_against=budget)
        best = trimmed(found, shape, budget, memory)
        # A mode that is fitted after the others are cut needs fewer directions than its own
        # spectrum suggests. The longest gains most; on small data, each gets a try.
        ranks = dict(enumerate(best.core.shape))
        for last in list(keeps)[0 if thorough else -1 :]:
            others = found.cut({axis: rank for axis, rank in ranks.items() if axis != last}, memory)
            core = others.core_data(memory)
            spare = max(0.0, budget - others.squared_error)
            keep = Keep(lose_share=spare / (core.energy or 1.0))
            refitted = others.refined_by(hosvd.sequential(core, {last: keep}, budget))
            if refitted.squared_error <= budget and refitted.size < best.size:
                best = refitted
    if data.can_subtract(budget) and not data.can_subtract(best.squared_error):
        # Precise enough to compare with the budget, but not to report.
        best = replace(best, squared_error=data.residual(best.factors))
    return best


def trimmed(found: Decomposition, shape: Shape, budget: float, memory: int) -> Decomposition:
    """The smallest leading corner of `found` that stays within `budget`."""
    spare = max(0.0, budget - found.squared_error)
    # What a mode's later slices hold is lost whatever the others keep. The values may predate
    # other modes' cuts, hence the slack.
    fewest = {
        axis: max(1, Keep(lose_share=2 * spare).count(values, 1.0) * 3 // 4)
        for axis, values in found.values.items()
    }
    table = rank_table(found.core_data(memory), {}, fewest, spare)
    index = cheapest(table.sizes(shape, skip_full=False), table.errors <= spare)
    return found if index is None else found.cut(table.choice(index), memory)
