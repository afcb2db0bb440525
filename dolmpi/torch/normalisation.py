"""The state of torch's normalisation layers, made to fit the agents' centroid."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


def pooled_statistics(
    module: nn.Module, buffers: Mapping[str, Sequence[Tensor]], weights: Tensor
) -> dict[str, Tensor]:
    """The module's running statistics, if it has any, from each agent's buffers by name."""
    means, variances = buffers.get("running_mean"), buffers.get("running_var")
    if not (means and variances and means[0].shape == variances[0].shape):
        return {}
    pooled = {}
    if "num_batches_tracked" in buffers:
        counts = torch.stack(list(buffers["num_batches_tracked"])).cpu()
        pooled["num_batches_tracked"] = counts.amax(0)
        if counts.any():  # an agent that has never run the layer has no statistics
            weights = weights * counts.view(len(weights), -1).any(1)

    def mean(values: Sequence[Tensor]) -> Tensor:
        """Exact where all are equal."""
        stack = torch.stack(list(values)).cpu().double()
        return stack[0] + torch.tensordot(weights / weights.sum(), stack - stack[0], 1)

    centre, variance = mean(means), mean(variances)
    if not isinstance(module, _InstanceNorm):  # whose variance is that within one example
        variance += mean([(each.cpu() - centre) ** 2 for each in means])
    return pooled | {"running_mean": centre, "running_var": variance}


@torch.no_grad()
def fit_spectral_norms(modules: Iterable[nn.Module]) -> None:
    """Give each spectral norm the top singular vectors of its present weight, so that the norm
    is 1. One in eval mode was trained with fixed vectors, and keeps them."""

    def fit(norm: _SpectralNorm, inputs: tuple[Tensor]) -> None:
        if norm.training and inputs[0].ndim > 1:
            _set_singular_vectors(norm._reshape_weight_to_matrix(*inputs), norm._u, norm._v)

    for module in modules:
        steps = module if isinstance(module, parametrize.ParametrizationList) else ()
        if norms := [each for each in steps if isinstance(each, _SpectralNorm)]:
            with ExitStack() as hooks:  # a norm's input may come from other parametrizations
                for norm in norms:
                    hooks.enter_context(norm.register_forward_pre_hook(fit))
                module()
        _recompute_weights(module, fit=module.training)


@torch.no_grad()
def recompute_weights(modules: Iterable[nn.Module]) -> None:
    """The hook forms of spectral norm, weight norm and pruning keep their last pass's weight."""
    for module in modules:
        _recompute_weights(module, fit=False)


def _recompute_weights(module: nn.Module, fit: bool) -> None:
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            if fit:
                weight, u, v = (getattr(module, hook.name + end) for end in ("_orig", "_u", "_v"))
                _set_singular_vectors(hook.reshape_weight_to_matrix(weight), u, v)
            setattr(module, hook.name, hook.compute_weight(module, do_power_iteration=False))
        elif isinstance(hook, WeightNorm | BasePruningMethod):
            hook(module, None)


def _set_singular_vectors(matrix: Tensor, u: Tensor, v: Tensor) -> None:
    """From the smaller Gram matrix, which is several times quicker than an SVD."""
    if not (matrix.any() and matrix.isfinite().all()):
        return
    matrix = matrix.double()
    if len(u) > len(v):
        matrix, u, v = matrix.T, v, u
    top = torch.linalg.eigh(matrix @ matrix.T).eigenvectors[:, -1]
    u.copy_(top)
    v.copy_(normalize(top @ matrix, dim=0))
