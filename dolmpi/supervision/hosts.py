"""Leaving a lost host out of the launcher's host file."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from dolmpi.log import log
from dolmpi.supervision.environment import HOST_FILES, Ranks

_ANSWER_SECONDS = 20


def without_lost_hosts(ranks: Ranks, cleanup: ExitStack) -> Ranks:
    """The same number of ranks, on those hosts on which the launcher can still start a process."""
    variable = next((name for name in HOST_FILES if ranks.environment.get(name)), None)
    if not variable:
        return ranks
    text = Path(ranks.environment[variable]).read_text()
    lines = [line for line in text.splitlines() if line.partition("#")[0].strip()]
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dolmpi-")))

    def on(name: str, hosts: list[str]) -> dict[str, str]:
        (folder / name).write_text("".join(f"{host}\n" for host in hosts))
        return ranks.environment | {variable: str(folder / name)}

    def answers(at: int) -> bool:
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": _ANSWER_SECONDS}
        try:
            command, environment = ranks.command(1, ["echo", "here"]), on(str(at), [lines[at]])
            return b"here" in subprocess.run(command, env=environment, **pipes).stdout.split()  # type: ignore[call-overload]
        except subprocess.TimeoutExpired:
            return False

    with ThreadPoolExecutor(32) as pool:
        found = dict(zip(lines, pool.map(answers, range(len(lines))), strict=True))
    if not (left := [line for line in lines if found[line]]):
        return ranks
    for line in (line for line in lines if not found[line]):
        log.warning("%s does not answer, and is left out", line.split()[0])
    return ranks._replace(environment=on("hosts", left))
