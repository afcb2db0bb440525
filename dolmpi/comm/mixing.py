"""What an agent makes of the messages that it has heard: their weighted sum, or a copy of each."""

from itertools import pairwise
from typing import Any

import numpy as np

from dolmpi.comm.links import Links
from dolmpi.comm.transport import SPARE, TURN
from dolmpi.engine.jit import compiled, pointer
from dolmpi.engine.sums import weighted_sum


@np.errstate(all="ignore")
def from_arrays(
    links: Links,
    now: np.ndarray,
    places: np.ndarray,
    messages: list[np.ndarray],
    out: np.ndarray,
    mixes: bool,
) -> None:
    """`places` has each link's row of the messages, one after another."""
    starts = links.starts[now[TURN]]
    heard = np.concatenate(messages)[places[starts[0] : starts[-1]]]
    if mixes:
        heard *= links.live_weights[starts[0] : starts[-1], None].astype(heard.dtype)
        heard = np.add.reduceat(heard, starts[:-1] - starts[0])
    out[: len(heard)] = heard


def from_tensors(
    links: Links, now: np.ndarray, places: np.ndarray, messages: list[Any], out: Any, mixes: bool
) -> None:
    """As `from_arrays`, on the tensors' device, and with no copy of the messages."""
    starts, rows = links.starts[now[TURN]].tolist(), [row for own in messages for row in own]
    for row, (first, stop) in enumerate(pairwise(starts)):
        for link in range(first, stop):
            heard, weight = rows[places[link]], float(links.live_weights[link])
            if not mixes:
                out[link - starts[0]].copy_(heard)
            elif link == first:
                out[row].copy_(heard).mul_(weight)
            else:
                out[row].add_(heard, alpha=weight)


@compiled
def mix_in_place(
    links: Links, now: np.ndarray, sources: np.ndarray, out: tuple[np.ndarray, int, int]
) -> None:
    """`sources` has each link's address: in one slot, or in each of the two spare ones."""
    starts, addresses = links.starts[now[TURN]], sources[now[SPARE] * (len(sources) - 1)]
    for row in range(out[1]):
        heard = starts[row], starts[row + 1]
        weighted_sum(out, row, heard, addresses, links.live_weights)


@compiled
def copy_in_place(links: Links, now: np.ndarray, sources: np.ndarray, out: np.ndarray) -> None:
    starts, addresses = links.starts[now[TURN]], sources[now[SPARE] * (len(sources) - 1)]
    for link in range(starts[0], starts[-1]):
        message = pointer(addresses[link], out)
        for at in range(out.shape[1]):
            out[link - starts[0], at] = message[at]


@compiled
def publish(message: np.ndarray, width: int, spares: np.ndarray, now: np.ndarray) -> None:
    """Copy the message into the spare slot that was not used last."""
    now[SPARE] = 1 - now[SPARE]
    for row in range(len(message)):
        for at in range(width):
            spares[now[SPARE], row, at] = message[row, at]
