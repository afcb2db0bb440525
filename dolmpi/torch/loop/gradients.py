"""Getting the gradients of the user's own backward passes into the engine's buffers."""

import weakref
from collections.abc import Iterable

from torch import Tensor

from dolmpi.torch.loop.clipping import Clip
from dolmpi.torch.parameters import store


class Gradients:
    """Each gradient moves into its target as soon as autograd has it, while it is still in cache,
    and `.grad` becomes a view of that. So no second set of gradients exists."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.targets: dict[Tensor, Tensor] = {}
        self._lent: dict[Tensor, weakref.ref] = {}
        self._parameters = set(parameters)
        self._last: tuple[Tensor, int] | None = None  # a parameter, and its gradient's version
        self._noted: list[Clip] = []  # since the last backward pass
        self.clips: list[Clip] = []  # that `collect` undid
        self._hooks = [
            each.register_post_accumulate_grad_hook(self._accumulated) for each in self._parameters
        ]

    def collect(self, scale: Tensor | None = None) -> list[bool]:
        """Fill all targets, undoing clips and a loss scale. Tells which have a gradient."""
        # Clips stand if more was done after them, such as adding noise for privacy.
        self.clips, self._noted = [] if self.were_changed() else self._noted, []
        for parameter, target in self.targets.items():
            if (gradient := parameter.grad) is None:
                target.zero_()
            elif gradient.is_sparse or gradient.data_ptr() != target.data_ptr():
                store(gradient.detach(), target)
            if scale is not None:
                target.div_(scale.to(target.device))
        for clip in self.clips:
            for parameter in filter(self.targets.__contains__, clip.parameters):
                if parameter.grad is not None:
                    (target := self.targets[parameter]).div_(clip.factor.to(target.device))
        self._last = None
        return [parameter.grad is not None for parameter in self.targets]

    def note_clip(self, clip: Clip) -> None:
        if not self._parameters.isdisjoint(clip.parameters):
            self._noted.append(clip)
            if self._last:
                self._note_version(self._last[0])

    def follow(self, earlier: "Gradients") -> None:
        """Take up a step that began with other parameters."""
        self._last, self._noted = earlier._last, earlier._noted

    def were_changed(self) -> bool:
        """Whether something has worked on them since the last backward pass or clip."""
        last = self._last
        return bool(last and last[0].grad is not None and last[0].grad._version != last[1])

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _accumulated(self, parameter: Tensor) -> None:
        self._move(parameter)
        self._noted = []
        self._note_version(parameter)

    def _move(self, parameter: Tensor) -> None:
        target, gradient = self.targets.get(parameter), parameter.grad
        if target is None or gradient is None or gradient.is_sparse or gradient.requires_grad:
            return
        # The last view lives while gradients accumulate in it, or while the user holds on to it.
        is_lent = parameter in self._lent and self._lent[parameter]() is not None
        if not is_lent and target.device == gradient.device:
            parameter.grad = view = target.detach().copy_(gradient)
            self._lent[parameter] = weakref.ref(view)

    def _note_version(self, parameter: Tensor) -> None:
        if parameter.grad is not None:
            self._last = parameter, parameter.grad._version
