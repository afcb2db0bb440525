"""`dolmpi.Optimizer`: what a training script sees."""

import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from numbers import Real
from typing import Any, TypeVar

import torch

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.network.network import as_network
from dolmpi.torch.loop.agent import Agent
from dolmpi.torch.loop.rendezvous import Facts, Rendezvous
from dolmpi.torch.rules import check_optimizer, is_objective, parameters_of

T = TypeVar("T")

_END: Any = object()


class Optimizer(torch.optim.Optimizer):
    """Makes each rank that runs the script an agent, which trains on the pooled data of all.

    Every rank starts from rank 0's modules. A step tracks the pooled gradient, gives that to the
    wrapped optimizers, and averages the parameters with the neighbours'.

    Args:
        minimiser: any `torch.optim` optimizer. It lowers the loss.
        maximiser: another, which raises the same loss; or a ready objective, or a list of these.
        network: a `Network` with an agent a rank, or a graph's name. By default a ring.
        rows: how many examples this rank has. Without it, ranks weigh the same.
        clip: the largest norm of each optimizer's pooled gradient, as by `clip_grad_norm_`.
        optimism: whether steps look ahead, which keeps two players from cycling. By default they
            do if a second optimizer maximises, or if `step` gets a closure.
        comm: an mpi4py communicator other than the world.

    Examples:
        >>> import torch
        >>> model, inputs = torch.nn.Linear(2, 1), torch.randn(32, 2)
        >>> optimizer = dm.Optimizer(torch.optim.AdamW(model.parameters()), rows=len(inputs))
        >>> for _ in range(10):
        ...     optimizer.zero_grad()
        ...     model(inputs).square().mean().backward()
        ...     optimizer.step()
        >>> with optimizer.centroid():
        ...     torch.save(model.state_dict(), "model.pt")
        >>> optimizer.close()
    """

    # A GradScaler then calls `step` even after an overflow, which the other ranks must hear of.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        minimiser: torch.optim.Optimizer,
        maximiser: Any = None,
        *,
        network: Any = None,
        rows: float | None = None,
        clip: float | None = None,
        optimism: bool | None = None,
        comm: Any = None,
    ) -> None:
        self._rendezvous = rendezvous = Rendezvous.of(comm)
        self._world = world = rendezvous.world
        rendezvous.meet("makes an Optimizer")
        with world.together():
            others = maximiser if isinstance(maximiser, list | tuple) else [maximiser]
            others = [each for each in others if each is not None]
            players = [
                [_optimizer_of(minimiser, "the minimiser")],
                [_optimizer_of(each, "the maximiser") for each in others],
            ]
            is_game = not all(map(is_objective, others))
            if clip is not None and not (isinstance(clip, Real) and clip > 0):
                raise InputError(f"clip must be a positive number, not {clip!r}")
            network = as_network(network, world.size)
            if network.agents != world.size:
                raise InputError(
                    f"the network has {network.agents} agents, and dolmpi.Optimizer makes each "
                    f"rank one; start the script with mpirun -n {network.agents}"
                )
            self._agent = Agent(world, network, players, rows, is_game)
            self._number = rendezvous.add(self._agent, self)
        self._optimizers = [each for own in players for each in own]
        self._optimism, self._is_game = optimism, is_game
        self._may_look_ahead = self._is_game or not players[1]
        for own in filter(lambda own: clip and not is_objective(own), [minimiser, *others]):
            weakref.finalize(self, own.register_step_pre_hook(partial(_clip, clip)).remove)
        self._may_warn = world.size > 1 and world.rank == 0
        self._last_facts: Facts | None = None
        self._refusal = ""  # why it cannot step now

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        """The minimiser's, and then the maximiser's."""
        return [group for each in self._optimizers for group in each.param_groups]

    def __getattr__(self, name: str) -> Any:
        """`state`, `defaults`, hooks and an optimizer's own methods are the minimiser's."""
        if name == "_optimizers":
            raise AttributeError(name)
        return getattr(self._optimizers[0], name)

    def __getstate__(self) -> dict[str, Any]:
        raise InputError("a dolmpi.Optimizer cannot be copied or pickled; save its state_dict()")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """To the minimiser, on every rank, with the same values."""
        self._optimizers[0].add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self._optimizers:
            optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """One step of the whole network. It is skipped if a rank overflowed or takes no step.

        A closure makes the gradients of one batch and returns the loss. It is called at the last
        point too, with the same random numbers, and the step is DOL's.
        """
        if self._refusal:
            raise InputError(f"this optimizer cannot step {self._refusal}")
        optimism, loss, agent = self._kind_of_optimism(bool(closure)), None, self._agent
        if closure and optimism != "two-call":
            loss, closure = torch.enable_grad()(closure)(), None
        if agent.optimism not in ("", optimism):
            raise InputError("give step a closure every time, or never")
        self._warn_of_changes()
        with self._world.or_abort(), ExitStack() as after:
            if agent.choosing:
                agent.choosing.time_step(after)
            if (has_unused := self._agree(optimism, bool(closure), after)) is not None:
                found = agent.step(closure, vars(self).get("grad_scale"), has_unused)
                if closure:
                    loss, closure = found, None
                    self.zero_grad()
        return torch.enable_grad()(closure)() if closure else loss

    @contextmanager
    def centroid(self) -> Iterator[None]:
        """Inside, the modules hold the agents' centroid. Every rank must enter it."""
        if self._refusal:  # they hold it already
            yield
            return
        with self._world.or_abort():
            self._rendezvous.meet("calls centroid", self._number)
            centroid = self._agent.pooled()
        self._refusal = "inside centroid()"
        try:
            with self._agent.holding(centroid):
                yield
        finally:
            self._refusal = ""

    def batches(self, loader: Iterable[T], skip: bool = False) -> Iterator[T]:
        """The loader's batches, begun again if need be until every rank has had all of its own.

        With `skip`, on an asynchronous network, a rank that falls behind leaves batches out. Each
        batch must then make one step, and nothing else in the loop may need the other ranks.
        """
        own, has_ended, agreed, more = iter(loader), False, 0, 0
        for taken in count():
            if (batch := next(own, _END)) is _END:
                own, has_ended = iter(loader), True
            pace = self._agent.settled_pace()
            if taken == agreed:  # on a slow link, ranks ask each other once an epoch
                left = max(_length(loader) - taken, 1) if self._agent.asks_rarely else 1
                # Once no length is left to tell, a rank that has a batch knows the answer.
                lag = pace.lag if pace and more == 1 and not has_ended else 0
                agreed += (more := self._rendezvous.most_batches(0 if has_ended else left, lag))
            if taken == agreed:
                return
            if batch is _END and (batch := next(own, _END)) is _END:
                raise InputError("the loader gives no batch: it is empty, or a used-up iterator")
            if skip and pace and self._last_facts and pace.skips():
                self._rendezvous.step(self._last_facts, pace.lag)
            else:
                yield batch

    def state_dict(self) -> dict[str, Any]:
        """The minimiser's, with the maximiser's and this agent's own state added."""
        first, *others = (each.state_dict() for each in self._optimizers)
        return first | {"maximisers": others, "agent": self._agent.state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """On every rank: its own state, to go on exactly; or any one's, or a plain optimizer's."""
        own = {key: state_dict[key] for key in state_dict.keys() - {"maximisers", "agent"}}
        states = own, *state_dict.get("maximisers", ())
        for optimizer, state in zip(self._optimizers, states, strict=False):
            optimizer.load_state_dict(state)
        self._agent.load(state_dict.get("agent"))

    def close(self) -> None:
        """On every rank: leave the centroid in the modules for good, and free the buffers."""
        if not self._refusal:
            with self._world.or_abort():
                self._rendezvous.meet("calls centroid", self._number)
                self._agent.assign(self._agent.pooled())
            self._rendezvous.remove(self._number)
            self._refusal = "after close()"

    def _agree(self, optimism: str, has_closure: bool, after: ExitStack) -> bool | None:
        """Get ready for a step. Tells whether parameters may be unused; or None, to skip it."""
        if self._agent.next_is_local():
            if vars(self).get("found_inf"):  # no other rank hears of it, so this one adds nothing
                self.zero_grad()
            return True
        facts, pace = self._facts(has_closure), self._agent.settled_pace()
        agreed = self._rendezvous.step(facts, pace.lag if pace and not facts.has_new else 0)
        if not agreed or agreed[1].has_overflowed:
            return None
        least, most = agreed
        self._last_facts = facts._replace(has_new=0)
        if pace:
            pace.follow(self._rendezvous.progress, float(self.param_groups[0].get("lr") or 0))
        rates_agree = least.learning_rates == most.learning_rates
        self._agent.prepare(optimism, bool(most.has_new), rates_agree)
        if self._agent.is_alike and not rates_agree:  # nothing would bring the models together
            own = [group.get("lr") for group in self.param_groups]
            after.callback(self._set_rates, own)
            self._set_rates(self._world.broadcast(own))
        return bool(most.has_unused or most.has_new)

    def _set_rates(self, rates: list[Any]) -> None:
        for group, rate in zip(self.param_groups, rates, strict=True):
            group["lr"] = rate

    def _kind_of_optimism(self, has_closure: bool) -> str:
        by_default = self._is_game or (has_closure and self._may_look_ahead)
        if by_default if self._optimism is None else self._optimism:
            return "two-call" if has_closure else "one-call"
        return "none"

    def _warn_of_changes(self) -> None:
        is_unscaled = vars(self).get("grad_scale") is None  # else a GradScaler has been at them
        if self._may_warn and is_unscaled and self._agent.gradients_were_changed():
            self._may_warn = False
            log.warning(
                "gradients were changed before step(), where they are still each site's own. To "
                "change the pooled gradient, do it in a hook given to register_step_pre_hook"
            )

    def _facts(self, has_closure: bool) -> Facts:
        rates = [float(group.get("lr") or 0) for group in self.param_groups]
        return Facts(
            optimizer=self._number,
            has_closure=has_closure,
            learning_rates=zlib.crc32(repr(rates).encode()),
            has_overflowed=bool(vars(self).get("found_inf")),
            has_unused=has_closure or any(own.grad is None for own in self._agent.parameters.all),
            has_new=self._agent.has_new_parameters(),
            progress=self._agent.pace.progress(rates[0]) if self._agent.pace else 0,
        )


def _length(loader: Any) -> int:
    try:
        return len(loader)
    except TypeError:  # also from a DataLoader over a stream
        return 0


def _clip(norm: Any, optimizer: torch.optim.Optimizer, *_: Any) -> None:
    torch.nn.utils.clip_grad_norm_(parameters_of(optimizer), norm)


def _optimizer_of(given: Any, name: str) -> torch.optim.Optimizer:
    if is_objective(given) and name == "the maximiser":
        return given.optimizer()
    check_optimizer(given, name)
    if isinstance(given, Optimizer):
        raise InputError(f"{name} is a dolmpi.Optimizer already; give the one that it wraps")
    return given
