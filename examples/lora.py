"""LoRA fine-tuning of a pretrained encoder in one's own loop, on sites with different topics.

mpirun -n 4 python examples/lora.py

The task is to tell from a docstring which package of Python's standard library it is in, so no
data set is downloaded. It needs transformers and peft, and fetches a model of 90 MB. The lines
marked "dolmpi" are all that differs from a script for one process.
"""

import argparse
import ast
import random
import sysconfig
from pathlib import Path

import torch
from mpi4py.MPI import COMM_WORLD
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

import dolmpi as dm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = "asyncio", "email", "logging", "importlib", "unittest", "xml", "http", "multiprocessing"
TRAINING, TEST = 96, 24  # docstrings of each package


def docstrings(package: str) -> list[str]:
    found = set()
    for path in (Path(sysconfig.get_path("stdlib")) / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                found.add(" ".join((ast.get_docstring(node) or "").split()))
    return random.Random(0).sample(sorted(found - {""}), TRAINING + TEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch", type=int, default=8, help="on each rank")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rank, ranks = COMM_WORLD.rank, COMM_WORLD.size
    if ranks > len(PACKAGES):
        parser.error(f"there are topics for at most {len(PACKAGES)} ranks")

    topics = [[(text, label) for text in docstrings(own)] for label, own in enumerate(PACKAGES)]
    own = [row for topic in topics[rank::ranks] for row in topic[:TRAINING]]
    test = [row for topic in topics for row in topic[TRAINING:]]

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(options.seed + rank)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    encoder = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(PACKAGES))
    model = get_peft_model(encoder, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))

    def encode(rows: list[tuple[str, int]]) -> dict[str, torch.Tensor]:
        texts, labels = zip(*rows, strict=True)
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=24, return_tensors="pt")
        return {**tokens, "labels": torch.tensor(labels)}

    loader = DataLoader(own, options.batch, shuffle=True, collate_fn=encode)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    optimizer = dm.Optimizer(optimizer, network="ring", rows=len(own))  # dolmpi
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)

    for epoch in range(options.epochs):
        model.train()
        for batch in optimizer.batches(loader):  # dolmpi
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
        scheduler.step()
        with optimizer.centroid(), torch.no_grad():  # dolmpi
            if rank == 0:
                batch = encode(test)
                right = model.eval()(**batch).logits.argmax(1) == batch["labels"]
                print(f"epoch {epoch + 1}: {right.float().mean():.1%} of all topics' tests right")


if __name__ == "__main__":
    main()
