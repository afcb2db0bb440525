"""Fashion-MNIST for the image examples, dealt out to four sites by class."""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch

FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [0, 1, 2], [3, 4, 5], [6, 7], [8, 9]  # of each site


def load(part: str, folder: Path = FOLDER) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Of "train" or "t10k": images as bytes, their classes and their sites."""
    paths = [folder / f"{part}-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1")]
    if not all(path.is_file() for path in paths):
        sys.exit(f"no Fashion-MNIST in {folder}; install dataset-fashion-mnist, or give --data")
    images, labels = (np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in paths)
    classes = torch.tensor(labels[8:]).long()
    site_of = torch.tensor([site for site, own in enumerate(CLASSES) for _ in own])
    return torch.tensor(images[16:]).view(-1, 1, 28, 28), classes, site_of[classes]


def scaled(images: torch.Tensor) -> torch.Tensor:
    """From -1 to 1."""
    return images / 127.5 - 1
