"""Write the folders of today's format, as version-N beside this file.

Run it while that format is unreleased. After a release, its folders stay as they are.
"""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

import dolmpi as dm
from dolmpi.store.manifest import FORMAT_VERSION

HERE = Path(__file__).resolve().parent
GAME = {"size": 2, "matrices": [[[1, k], [0, 2]] for k in range(3)], "mean_x": 1.0, "mean_y": -1.0}
EXACT = {"var_a": 0, "var_x": 0, "var_y": 0}


def main():
    folder, network = HERE / f"version-{FORMAT_VERSION}", dm.Network(agents=3)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)
    shutil.copy(HERE / "version-1/rows.csv", folder)
    table = dm.RobustLogistic(data="rows.csv", label="label", batch=8)
    dm.solve(table, dm.DOL(0.1), network, steps=60, out="table")
    game = dm.Bilinear(**GAME, **EXACT)
    dm.solve(game, None, network, every=5, out="chosen", callback=lambda now: now.step >= 10)
    noisy = dm.Bilinear(**GAME)
    dm.solve(noisy, None, network, every=100, out="sampled", callback=lambda now: now.step >= 200)
    spec = {"problem": game, "network": network, "steps": 1000, "monitor": {"every": 200}}
    advance = dm.Run.advance

    def stop_in_the_second_trial(run, most=300):
        advance(run, most)
        if run.spec.algorithm.mu_x == 0.1 and run.steps > 200:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(dm.Run, "advance", stop_in_the_second_trial), suppress(SystemExit):
        dm.sweep(spec, {"algorithm.mu_x": [0.05, 0.1]}, out="sweep")
    for path in list(folder.rglob("*")):
        if path.name in (".lock", "report.html"):
            path.unlink()
        elif path.suffix in (".toml", ".json"):
            path.write_text(path.read_text().replace(str(folder), ".."))


if __name__ == "__main__":
    main()
