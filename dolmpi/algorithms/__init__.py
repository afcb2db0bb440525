"""Update rules. They know neither MPI nor any problem."""

from dolmpi.algorithms.adam import OptimisticAdam
from dolmpi.algorithms.base import Algorithm
from dolmpi.algorithms.descent_ascent import DAGDA, DAGDAM, DGDA, DMHSGD, MWU
from dolmpi.algorithms.extragradient import Extragradient
from dolmpi.algorithms.optimistic import DOL, OMWU, CentralizedOptimistic, SingleCallOptimistic
from dolmpi.algorithms.optimizers import OptimizerDiffusion

ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.kind: cls
    for cls in (
        *(DOL, OMWU, SingleCallOptimistic, CentralizedOptimistic, OptimisticAdam, Extragradient),
        *(DGDA, MWU, DAGDA, DAGDAM, DMHSGD),
    )
}
# With the one that only PyTorch problems can run.
BUILT_IN = ALGORITHMS | {OptimizerDiffusion.kind: OptimizerDiffusion}
