"""Eight ranks, some of them slow: asynchronous runs beside lock-step ones and beside DDP.

A gradient's cost is a sleep, as if an accelerator computed it, so that few cores will do.
"""

from pathlib import Path

from harness import installed, is_quick, measure, print_table, python

RANKS = 8


def main():
    quick = is_quick(__doc__)
    found = measure(python(RANKS, "workers/slow_agent.py", *((5, 0.002) if quick else (30, 0.02))))
    print_table(found["rows"])
    if not installed("torch") or not Path("/usr/share/datasets/fashion-mnist").is_dir():
        print("skipped the deep model: it needs PyTorch and Debian's dataset-fashion-mnist")
        return
    print_table(measure(python(RANKS, "workers/stalled_training.py", 10 if quick else 300))["rows"])


if __name__ == "__main__":
    main()
