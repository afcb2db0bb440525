"""Runs a command in a network namespace of its own, whose processes share one link.

unshare -rn python benchmarks/shared_link.py MEGABITS ROUND_TRIP_MS COMMAND ...

Zero leaves the rate or the delay alone. The link's name and address reach the command as LINK and
LINK_ADDRESS. Nothing leads out of the namespace.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from dolmpi.supervision.launcher import launch_environment

ADDRESS = "10.77.0.1"
_QUIET = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def run(words):
    return subprocess.run(words.split(), check=True, capture_output=True, timeout=30).stdout


def bytes_sent():
    (link,) = json.loads(run(f"ip -json -stats link show {os.environ['LINK']}"))
    return link["stats64"]["tx"]["bytes"]


def delay(milliseconds, cleanup):
    """What the namespace sends to its own address leaves by one tap, and returns by another."""
    for number, tap in enumerate(("out", "back")):
        run(f"ip tuntap add {tap} mode tap")
        run(f"ip link set {tap} address 02:00:00:00:00:0{number} txqueuelen 10000 up")
    for name, value in (("accept_local", "1"), ("rp_filter", "0")):
        for tap in ("all", "back"):
            Path("/proc/sys/net/ipv4/conf", tap, name).write_text(value)
    Path("/proc/sys/net/ipv6/conf/out/disable_ipv6").write_text("1")
    run(f"ip address add {ADDRESS}/24 dev out")
    run(f"ip route add {ADDRESS} dev out table 7")
    run(f"ip neighbour add {ADDRESS} lladdr 02:00:00:00:00:01 dev out")
    run("ip rule add priority 9 table local")
    run("ip rule delete priority 0")
    run("ip rule add priority 1 iif lo table 7")
    hub = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "hub")
    for words in (
        f"vde_switch --hub --tap out --sock {hub}",
        f"wirefilter -v {hub}:tap://back -d {milliseconds}",
    ):
        process = subprocess.Popen(words.split(), **_QUIET)
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)
        time.sleep(0.5)


def main(megabits, round_trip, *command):
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # where tc is
    if any(json.loads(run("ip -json address show up"))):
        sys.exit("run this under unshare -rn: it changes the namespace's network")
    run("ip link set lo up")
    link, address = ("out", ADDRESS) if float(round_trip) else ("lo", "127.0.0.1")
    with ExitStack() as cleanup:
        if float(round_trip):
            delay(float(round_trip) / 2, cleanup)
        if float(megabits):
            run(f"tc qdisc add dev {link} root tbf rate {megabits}mbit burst 256kb latency 400ms")
        only_tcp = {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": link,
            "GLOO_SOCKET_IFNAME": link,
            "DOLMPI_SHARED_MEMORY": "0",
        }
        environment = launch_environment() | only_tcp | {"LINK": link, "LINK_ADDRESS": address}
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
