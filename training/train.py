"""Fits the prior to captured rows, on the pinball loss of its median and knots: `make prior` runs it."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR

HIDDEN, EPOCHS, BATCH = (48, 48), 14, 4096
SOFT = 2.5
LEVELS = torch.tensor([0.5, 0.7, 0.9, 0.95, 0.99, 0.3, 0.1, 0.05, 0.01])
WEIGHTS = torch.tensor([3.0, 3, 2, 1.3, 1.5, 3, 2, 1.3, 1.5])  # the tails' losses are small by nature


def loss(network: nn.Module, rows: torch.Tensor, prior: SimpleNamespace) -> torch.Tensor:
    """The same arithmetic as `prior.refine`, whose constants came with the rows."""
    count = prior.FACTS + 3 * len(prior.slots)
    inputs, changes, outcome = rows[:, :count], rows[:, count:-4], rows[:, -2:-1]
    outputs, nearness = network(inputs), inputs[:, prior.FACTS + 1 : -len(prior.slots) : 2]
    ranks = (2 / nearness.clamp(min=1e-3) - 1) / 3
    sharpness = 2 + 2 ** outputs[:, prior.SHARPNESS, None].clamp(-4, 5)
    veto = prior.VETO * (1 - inputs[:, prior.UPHEAVAL, None]) * (ranks - 1).clamp(min=0)
    preferences = outputs[:, prior.PREFERENCES :] - sharpness * ranks - veto
    weights = torch.softmax(preferences.masked_fill(nearness <= 0, -1e4) * np.log(2), 1)
    median = (weights * changes).sum(1, keepdim=True)
    discord = (weights * (changes - median).abs()).sum(1, keepdim=True).detach()
    scale = (prior.CONCORD + discord) ** torch.sigmoid(outputs[:, prior.DISCORD, None] * np.log(2))
    for _ in range(prior.ROUNDS):
        near = weights / (1 + (changes - median.detach()).abs())
        median = (near * changes).sum(1, keepdim=True) / near.sum(1, keepdim=True)
    limited = median.clamp(rows[:, -4:-3], rows[:, -3:-2])
    median = limited + 0.02 * (median - limited)  # leaks, so that a median beyond a limit can come back
    gaps = scale * 2 ** outputs[:, prior.GAPS : prior.PREFERENCES].clamp(-14, 8)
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
        rows = torch.from_numpy(captured["rows"])
        prior = SimpleNamespace(**{name: captured[name].tolist() for name in captured if name != "rows"})
    slots = len(prior.slots)
    held, rows = rows[: len(rows) // 25], rows[len(rows) // 25 :]
    sizes = prior.FACTS + 3 * slots, *HIDDEN, prior.PREFERENCES + slots
    layers = [nn.Linear(a, b) for a, b in pairwise(sizes)]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    with torch.no_grad():
        layers[2].weight *= 0.1
        layers[2].bias[: prior.PREFERENCES] = torch.tensor([2.0, 0, *[-0.4, 0.1, -0.9, 0] * 2])
    steps = len(rows) // BATCH
    biases = torch.optim.AdamW([each.bias for each in layers], weight_decay=0.1, fused=True)
    weights = torch.optim.Muon(
        [each.weight for each in layers], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    schedules = (
        OneCycleLR(biases, 6e-3, EPOCHS * steps, pct_start=0.1),
        OneCycleLR(
            weights, 4e-3, EPOCHS * steps, pct_start=0.05, cycle_momentum=False, anneal_strategy="linear"
        ),
    )
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(rows))[: steps * BATCH].view(steps, BATCH):
            network.zero_grad()
            loss(network, rows[batch], prior).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            for each in (biases, weights, *schedules):
                each.step()
        with torch.no_grad():
            print(f"epoch {epoch + 1}: loss {loss(network, held, prior):.4f} on held-out series", flush=True)

    first, second, last = (torch.cat([each.bias[None], each.weight.T]).detach().numpy() for each in layers)
    trained = (rows[:, prior.FACTS + 1 : sizes[0] - slots : 2] > 0).any(0).numpy()
    np.savez(target, first=first, second=second, last=last, slots=np.where(trained, prior.slots, ""))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
