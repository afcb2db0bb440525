"""The keys of [network]."""

import dataclasses
from typing import Literal

from dolmpi.errors import InputError
from dolmpi.network.compression import Codec, checked
from dolmpi.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    agents: int | None = option(None, "how many; by default the file's, else the ranks", at_least=1)
    rule: Literal["metropolis", "averaging"] | None = option(
        None, "how links are weighed; metropolis if the graph is undirected, else averaging"
    )
    directed: bool | None = option(None, "read an edge list's line 'l k' as: k listens to l")
    seed: int = option(0, "for drawing a random graph", at_least=0)
    probability: float | None = option(None, "of each link of a random graph", above=0, at_most=1)
    radius: float | None = option(None, "of a geometric graph in the unit square", above=0)
    local_steps: int = option(1, "agents exchange on every n-th step only", at_least=1)
    gossip_rounds: int = option(1, "rounds in each exchange", at_least=1, at_most=100)
    link_failure: float = option(0.0, "the chance that a link is down", at_least=0, below=1)
    sleep: float = option(0.0, "the chance that an agent sits out a step", at_least=0, below=1)
    compression: Codec | str | None = option(
        None, "of messages, such as 8bit, 4bit, top10%, sparse, rank4+4bit, or auto"
    )
    delay: int | None = option(
        None, "steps that a message has to arrive in, up to local_steps", at_least=0
    )
    one_peer: bool | None = option(None, "each agent hears one neighbour a round, in turn")
    merge: bool | None = option(None, "a step's exchanges travel as one message")
    damping: float | None = option(
        None, "the share of an exchange that counts; else by the codec's error", above=0, at_most=1
    )
    asynchronous: bool | None = option(None, "a slow gradient or a late message holds nobody up")
    staleness: int | None = option(
        None, "the most steps by which either may be late; 32", at_least=1, at_most=10_000
    )
    slow_agents: tuple[int, ...] | None = option(None, "simulated: those that are always slow")
    stalls: float | None = option(
        None, "simulated: the chance that a gradient is slow", at_least=0, at_most=1
    )
    late_messages: float | None = option(
        None, "simulated: the share of the time that a link is slow", at_least=0, at_most=1
    )
    slowdown: int | None = option(
        None, "simulated: the steps that a slow gradient or message takes; 10", at_least=1
    )

    @property
    def most_staleness(self) -> int:
        return self.staleness or 32

    @property
    def simulates_delays(self) -> bool:
        """Then the seed says what is late, and the clock does not."""
        return any(each is not None for each in (self.slow_agents, self.stalls, self.late_messages))

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "compression", checked(self.compression))
        if (self.delay or 0) > self.local_steps:
            raise InputError(
                f"delay is {self.delay}, but a message must arrive before the next leaves; "
                f"lower it, or raise local_steps from {self.local_steps}"
            )
        if (self.delay or self.merge) and self.gossip_rounds > 1:
            raise InputError("each gossip round needs the last, so they cannot delay or merge")
        for key in ("staleness", "slow_agents", "stalls", "late_messages", "slowdown"):
            if getattr(self, key) is not None and self.asynchronous is None:
                raise InputError(f"{key} is for asynchronous runs; set asynchronous too")
        if self.slowdown and not self.simulates_delays:
            raise InputError("slowdown needs one of slow_agents, stalls and late_messages")
        for agent in self.slow_agents or ():
            if agent < 0 or (self.agents and agent >= self.agents):
                raise InputError(f"slow_agents has {agent}, and there is no such agent")
