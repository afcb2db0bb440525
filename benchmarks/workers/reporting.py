"""How a worker hands its numbers to the benchmark that started it."""

import json
import os


def report(**numbers):
    if os.environ.get("OMPI_COMM_WORLD_RANK", os.environ.get("PMI_RANK", "0")) == "0":
        print(json.dumps(numbers))
