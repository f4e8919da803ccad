"""Fits the prior to captured rows, on the pinball loss of its median and knots: `make prior` runs it."""

import sys
from itertools import pairwise

import numpy as np
import torch
from torch import nn

FACTS, KNOTS, UPHEAVAL, VETO = 45, 8, 20, 6  # as in models/scoring/prior.py
HIDDEN, EPOCHS, BATCH = (48, 48), 8, 1024
SOFT = 4
LEVELS = torch.tensor([0.5, 0.7, 0.9, 0.95, 0.99, 0.3, 0.1, 0.05, 0.01])
WEIGHTS = torch.tensor([3.0, 2, 1.5, 1.5, 2, 2, 1.5, 1.5, 2])  # the tails' losses are small by nature


def loss(network: nn.Module, rows: torch.Tensor, slots: int) -> torch.Tensor:
    """The same arithmetic as `prior.refine`."""
    inputs, changes, outcome = rows[:, : FACTS + 2 * slots], rows[:, FACTS + 2 * slots : -4], rows[:, -2:-1]
    outputs, nearness = network(inputs), inputs[:, FACTS + 1 :: 2]
    active = nearness > 0
    ranks = (2 / nearness.clamp(min=1e-3) - 1) / 3
    preferences = outputs[:, 1 + KNOTS :] - (2 + 2 ** outputs[:, :1].clamp(-4, 5)) * ranks
    preferences = preferences - VETO * (1 - inputs[:, UPHEAVAL, None]) * (ranks - 1).clamp(min=0)
    weights = torch.softmax(preferences.masked_fill(~active, -1e4) * np.log(2), 1)
    median = (weights * changes).sum(1, keepdim=True)
    limited = median.clamp(rows[:, -4:-3], rows[:, -3:-2])
    median = limited + 0.02 * (median - limited)  # leaks, so that a median beyond a limit can come back
    gaps = 2 ** outputs[:, 1 : 1 + KNOTS].clamp(-14, 8)
    points = torch.cat([median, median + gaps[:, :4].cumsum(1), median - gaps[:, 4:].cumsum(1)], 1)
    miss = outcome - points
    pinball = (torch.maximum(LEVELS * miss, (LEVELS - 1) * miss) * WEIGHTS).mean(1)
    # The loss is relative to the forecast's own width, and grows slowly past a few widths: otherwise the rare
    # rows that nothing could have foreseen would rule every batch.
    unit = (0.3 + 0.22 * (points[:, 2] - points[:, 6]).detach()).clamp(min=0.5)
    return (SOFT * torch.log1p(pinball / unit / SOFT)).mean()


def main(source: str, target: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with np.load(source) as captured:
        rows, names = torch.from_numpy(captured["rows"]), captured["slots"]
    slots = len(names)
    held, rows = rows[: len(rows) // 25], rows[len(rows) // 25 :]
    sizes = FACTS + 2 * slots, *HIDDEN, 1 + KNOTS + slots
    layers = [nn.Linear(a, b) for a, b in pairwise(sizes)]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    with torch.no_grad():
        layers[2].weight *= 0.1
        layers[2].bias[: 1 + KNOTS] = torch.tensor([2.0, *[-0.6, -0.1, -1.1, -0.2] * 2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    steps = len(rows) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=EPOCHS * steps, pct_start=0.1)
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(rows))[: steps * BATCH].view(steps, BATCH):
            optimiser.zero_grad()
            loss(network, rows[batch], slots).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            print(f"epoch {epoch + 1}: loss {loss(network, held, slots):.4f} on held-out series", flush=True)

    first, second, last = (torch.cat([each.bias[None], each.weight.T]).detach().numpy() for each in layers)
    trained = (rows[:, FACTS + 1 : FACTS + 2 * slots : 2] > 0).any(0).numpy()
    np.savez(target, first=first, second=second, last=last, slots=np.where(trained, names, ""))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
