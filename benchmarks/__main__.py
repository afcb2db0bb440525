"""Every benchmark in turn, as Markdown: python benchmarks [--quick] [NAME ...]"""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = [
    "answers",
    "classifiers",
    *("defaults", "noise", "steps", "busy", "custom", "problems", "large_models", "pytorch"),
    *("skewed_sites", "many_agents", "games", "sweep", "tables", "start_up", "overheads"),
    *("network", "compressed", "estimators"),
    *("stragglers", "slow_links", "deaths"),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)}")
parser.add_argument("--quick", action="store_true", help="small sizes, to check that all run")
args = parser.parse_args()
failed = []
for name in args.names or NAMES:
    print(f"\n## {name}\n", flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    if subprocess.run([sys.executable, script, *["--quick"] * args.quick]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
