"""Heads for a split client, as a user would write them, and an attack."""

import torch


class Head(torch.nn.Module):
    def __init__(self, width):
        super().__init__()


class ByPosition(Head):
    """Each position has its own large, public offset."""

    def forward(self, states):
        offsets = torch.randn(2048, states.shape[-1], generator=torch.Generator().manual_seed(0))
        return states + 3 * offsets[: states.shape[1]]


class RunningSum(Head):
    def forward(self, states):
        return states.cumsum(dim=1)


class Rotated(Head):
    """A rotation that no seed gives again, after mixing in the token before."""

    def __init__(self, width):
        super().__init__(width)
        secret = torch.Generator()
        secret.seed()
        self.register_buffer("turn", torch.linalg.qr(torch.randn(width, width, generator=secret)).Q)

    def forward(self, states):
        earlier = torch.nn.functional.pad(states, (0, 0, 1, -1))
        return (states + 2 * earlier) @ self.turn


class Noisy(Head):
    def __init__(self, width, deviation=0.01):
        super().__init__(width)
        self.deviation = deviation

    def forward(self, states):
        return states + self.deviation * torch.randn_like(states)


class LoudInFewDirections(Rotated):
    def forward(self, states):
        return states + 30 * torch.randn_like(states[..., :4]) @ self.turn[:4]


class LoudAtRandomPlaces(Head):
    def forward(self, states):
        return states + 30 * torch.randn_like(states) * (torch.rand_like(states) < 0.1)


class OneOffsetARow(Head):
    """It looks like loud noise, and the differences between positions undo it."""

    def forward(self, states):
        return states + 5 * torch.randn_like(states[:, :1])


class Backwards(Head):
    def forward(self, states):
        return states.flip(1)


class Narrow(Head):
    def forward(self, states):
        return states[..., 1:]


class TurnBack:
    def read(self, activations, client):
        table = client(torch.arange(len(client.module.embedding.weight))[:, None])[:, 0]
        return torch.cdist(activations.flip(0), table).argmin(dim=1)


class RandomSign(torch.nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, states):
        return states * torch.randn_like(states[..., :1]).sign()


class DelayedAndNoisy(torch.nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, states):
        before = torch.nn.functional.pad(states, (0, 0, 1, -1))
        size = states.detach().square().mean(dim=-1, keepdim=True).sqrt()
        return 0.1 * states + before + 0.5 * size * torch.randn_like(states)
