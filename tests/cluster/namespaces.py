"""Several hosts on one machine: network namespaces on a switch that leads nowhere else."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dolmpi.supervision.launcher import find_launcher
from dolmpi.supervision.library import find_library

AGENT = Path(__file__).with_name("netns-agent")


class Unavailable(Exception):
    """A program or a privilege is absent."""


def _ip(words):
    command = ["ip", *words.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=30).stdout


class Hosts:
    def __init__(self, count):
        self.prefix, self.numbers = f"dolmpi{secrets.token_hex(3)}-", range(1, count + 1)

    def mpirun(self, hosts, ranks_each=1):
        """The launcher's words for the first few hosts."""
        slots = ",".join(f"10.77.0.{n}:{ranks_each}" for n in self.numbers[:hosts])
        if find_library().vendor == "Open MPI":
            flags = ["--mca", "plm_ssh_agent", AGENT, "--bind-to", "none", "--host", slots]
            flags += ["--mca", "mpi_yield_when_idle", "1"]  # the hosts share their cores
        else:
            flags = ["-launcher", "ssh", "-launcher-exec", AGENT, "-iface", "e0", "-hosts", slots]
            flags += ["-genv", "UCX_TLS", "tcp,self"]  # or it goes around the link
        enter = ["env", f"NETNS_PREFIX={self.prefix}", "ip", "netns", "exec", f"{self.prefix}1"]
        return [*enter, find_launcher(), *flags, "-n", hosts * ranks_each]

    def supervised(self, folder, ranks_each):
        """The words and the variables by which `-n` starts its ranks on all the hosts."""
        is_open_mpi = find_library().vendor == "Open MPI"
        slots = " slots=" if is_open_mpi else ":"
        hostfile = Path(folder, "hosts")
        hostfile.write_text("".join(f"10.77.0.{n}{slots}{ranks_each}\n" for n in self.numbers))
        variables = {"PRTE_MCA_prte_default_hostfile": hostfile, "PRTE_MCA_plm_ssh_agent": AGENT}
        variables["OMPI_MCA_mpi_yield_when_idle"] = 1
        if not is_open_mpi:
            variables = {"HYDRA_HOST_FILE": hostfile, "HYDRA_LAUNCHER_EXEC": AGENT}
            variables |= {"HYDRA_LAUNCHER": "ssh", "HYDRA_IFACE": "e0", "UCX_TLS": "tcp,self"}
        variables["NETNS_PREFIX"] = self.prefix
        words = ["ip", "netns", "exec", f"{self.prefix}1"]
        return words, {name: str(value) for name, value in variables.items()}

    def lose(self, n):
        """As a host that loses power: its link and its processes end, and no more can start."""
        _ip(f"-n {self.prefix}0 link set port{n} down")
        _remove(f"{self.prefix}{n}")

    def limit(self, megabits):
        """What each host may send in a second."""
        rule = f"tbf rate {megabits}mbit burst 4kb latency 400ms"
        for n in self.numbers:
            _ip(f"netns exec {self.prefix}{n} tc qdisc replace dev e0 root {rule}")

    def bytes_sent(self, n):
        (link,) = json.loads(_ip(f"-n {self.prefix}{n} -json -stats link show e0"))
        return link["stats64"]["tx"]["bytes"]


@contextmanager
def hosts(count):
    if not all(map(shutil.which, ("ip", "tc", "unshare"))):
        raise Unavailable("needs ip, tc and unshare: install iproute2 and util-linux")
    made = Hosts(count)
    switch = f"{made.prefix}0"
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(_namespace(switch))
            _ip(f"-n {switch} link add switch up type bridge")
        except subprocess.CalledProcessError as error:
            raise Unavailable(f"cannot make network namespaces: {error.stderr.strip()}") from None
        for n in made.numbers:
            host = f"{made.prefix}{n}"
            cleanup.enter_context(_namespace(host))
            _ip(f"-n {switch} link add port{n} up master switch type veth peer e0 netns {host}")
            _ip(f"-n {host} address add 10.77.0.{n}/24 dev e0")
            _ip(f"-n {host} link set e0 up")
            _ip(f"-n {host} link set lo up")
        yield made


@contextmanager
def _namespace(name):
    _ip(f"netns add {name}")
    try:
        yield
    finally:
        if name in _ip("netns list").split():
            _remove(name)


def _remove(name):
    for pid in _ip(f"netns pids {name}").split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    _ip(f"netns delete {name}")
