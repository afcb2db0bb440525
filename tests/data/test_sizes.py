"""Small files that claim or expand to far more than fits, read under a cap on memory."""

import bz2
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = b"1,0\n2,1\n" * (1 << 17)  # a mebibyte
MARKET = "%%MatrixMarket matrix coordinate real general\n"
NEEDS = {
    "gzip read_table": r"expands to about (1[89]|2[01])\.\d GB, and would need [34]\d.* GB",
    "bzip2 read_game": r"expands to about (1[89]|2[01])\.\d GB",
    "xz read_network": r"expands to about (1[89]|2[01])\.\d GB",
    "rows.gz read_table": r"expands to about (1[89]|2[01])\.\d GB, and would need 1\d\d GB",
    "claim.mtx read_game": "400,000,000 entries, and would need 16 GB",
    "claim.mtx read_network": "400,000,000 entries, and would need 16 GB",
    "big.npz read_table": "would need 20 GB",
    "big.xlsx read_game": "would need 40 GB",
    "claim.npy read_game": "18.6 GiB",
    "tall.npz read_table": "4,000,000,000 rows",
    "stray.xlsx read_table": "79,000,000 cells",
    "nulls.parquet read_table": "30,000,000 cells .* would need 480 MB",
    "parts read_table": "30,000,000 cells",
}
CAPPED = """
import json, resource, sys
from pathlib import Path
import pyarrow.dataset, scipy.io
from dolmpi.errors import InputError
from dolmpi.readers.formats import read_table
from dolmpi.readers.games import read_game
from dolmpi.readers.networks import read_network

in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 300_000_000,) * 2)
messages = {}
for case in sys.argv[2:]:
    name, reader = case.split()
    try:
        globals()[reader](Path(sys.argv[1], name))
    except InputError as error:
        messages[case] = str(error)
print(json.dumps(messages))
"""


def zip_with_huge_member(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, b"")
        archive.getinfo(name).file_size = 20 * 10**9


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    folder = tmp_path_factory.mktemp("sizes")
    for name, module in {"gzip": gzip, "bzip2": bz2, "xz": lzma}.items():
        (folder / name).write_bytes(module.compress(b"1" * len(ROWS)) * 20_000)
    (folder / "rows.gz").write_bytes(gzip.compress(ROWS) * 20_000)
    (folder / "claim.mtx").write_text(MARKET + "50000 50000 400000000\n1 1 1\n")
    zip_with_huge_member(folder / "big.npz", "X.npy")
    zip_with_huge_member(folder / "big.xlsx", "[Content_Types].xml")
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (50_000, 50_000)}
    np.lib.format.write_array_header_1_0(header, claim)
    (folder / "claim.npy").write_bytes(header.getvalue())
    empty = np.empty(0, int)
    sparse = {"data": empty, "indices": empty, "indptr": [0, 0], "format": "csc"}
    np.savez(folder / "tall.npz", shape=[4 * 10**9, 1], **sparse)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["CA1000000"] = 1
    book.save(folder / "stray.xlsx")
    (folder / "parts").mkdir()
    pq.write_table(pa.table({"x": pa.nulls(30_000_000, pa.int8())}), folder / "nulls.parquet")
    (folder / "parts" / "0.parquet").write_bytes((folder / "nulls.parquet").read_bytes())
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, folder, *NEEDS], capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", NEEDS)
def test_what_cannot_fit_is_refused_with_what_it_needs(messages, case):
    assert re.search(NEEDS[case] + r".*ulimit -d", messages[case]), messages[case]
