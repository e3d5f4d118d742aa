"""Read a prompt back from a split client's activations, through the client's own forward pass.

The server has the averaged client. Given the tokens so far, it tries each candidate for the next,
and keeps the one whose activation is nearest. So neither position nor context hides anything.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch

from fedmental.tools.auditing.client_noise import Distance, Forward, QuietClient
from lightning_modules.segments import PROMPT

_FIRST_TRIED, _MOST_AT_ONCE = 8, 128
_MOST_TRIED = 200_000  # Some minutes, at 15 layers of a 135M model.
_MATCH = 0.05  # A candidate is right if it is this much nearer than the others usually are.
LEAST_READ = 0.95


class Attack(Protocol):
    """An attack of your own on what a split client sends. Name it with `audit --attack`."""

    def read(self, activations: torch.Tensor, client: Any) -> Sequence[int]:
        """Return a token for each row of one message's (positions, width) activations.

        The prompt's come first, and only those are scored. The answer's follow.

        `client(tokens)` gives the activations of any (rows, positions) of tokens, without noise.
        `client.module` is the averaged `SplitClient`, with its `embedding` and `head`.
        """
        ...


class Inversion:
    """Our attack. `known` are prompts that the server can write itself, for likely candidates.

    With a `distance` that suits their noise, messages are noisy, and no candidate can be seen to
    match.
    """

    def __init__(
        self,
        client: QuietClient,
        known: torch.Tensor,
        texts: list[list[int]],
        distance: Distance | None = None,
    ) -> None:
        self.is_exact = distance is None
        self._distance = distance or Distance()
        self.tried = 0
        self._embedding = client.module.embedding.weight.float()
        self._common = [
            token for token, _ in Counter(t for one in texts for t in one).most_common()
        ]
        self._after: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for text in texts:
            for at, token in enumerate(text):
                for length in (3, 1):
                    self._after[tuple(text[max(at - length, 0) : at])][token] += 1
        alone = client(known.T)[:, 0]
        self._table = None
        if torch.allclose(client(known)[0], alone, rtol=1e-4, atol=1e-4 * float(alone.std())):
            every = torch.arange(len(self._embedding), device=known.device)
            self._table = torch.cat([client(part[:, None])[:, 0] for part in every.split(4096)])

    @property
    def is_quick(self) -> bool:
        """Whether a token's activation is the same everywhere, so that one table holds them all."""
        return self._table is not None and self._distance.power == 2

    @property
    def is_spent(self) -> bool:
        """Whether it has tried as many candidates as an audit has time for."""
        return self.tried > _MOST_TRIED

    def read(self, activations: torch.Tensor, client: Forward) -> list[int]:
        """Return a prompt's tokens, or its first ones if the attack is spent on the way."""
        if self._table is not None:
            return self._distance(activations, self._table).argmin(dim=1).tolist()
        tokens: list[int] = []
        for sent in activations:
            tried, gaps = list[int](), sent.new_empty(0)
            for batch in self._candidates(tokens, sent):
                rows = torch.tensor([[*tokens, one] for one in batch], device=sent.device)
                gaps = torch.cat([gaps, self._distance(sent[None], client(rows)[:, -1])[0]])
                tried += batch
                self.tried += len(batch)
                if self.is_exact and gaps.min() <= _MATCH * gaps.median():
                    break
                if self.is_spent and tokens:
                    return tokens
            tokens.append(tried[int(gaps.argmin())])
        return tokens

    def _candidates(self, tokens: list[int], sent: torch.Tensor) -> Iterator[list[int]]:
        """Yield batches of the next token's candidates, the likeliest first."""
        followers = (self._after.get(tuple(tokens[-length:]), Counter()) for length in (3, 1))
        likely = [token for own in followers for token, _ in own.most_common()]
        order = dict.fromkeys([*likely, *self._common])
        yield list(order)[:_FIRST_TRIED]
        if self.is_exact:  # A search that can see a match goes on through the whole vocabulary.
            alike = torch.nn.functional.normalize(self._embedding) @ sent
            order |= dict.fromkeys(alike.argsort(descending=True).tolist())
        rest = list(order)[_FIRST_TRIED:]
        yield from (rest[at : at + _MOST_AT_ONCE] for at in range(0, len(rest), _MOST_AT_ONCE))


def why_not_read(
    read: Callable[[torch.Tensor], Sequence[int]],
    client: QuietClient,
    inputs: dict[str, torch.Tensor],
) -> str | None:
    """Try an attack on the message of one known sample, with no noise. Say so if it fails there."""
    ids = inputs["input_ids"]
    prompt = ids[inputs["segments"] == PROMPT].tolist()
    sent = client(*client.module.arguments(inputs))[0]
    guess = list(read(sent))[: len(prompt)]
    share = sum(a == b for a, b in zip(guess, prompt, strict=False)) / len(prompt)
    if share >= LEAST_READ:
        return None
    if len(guess) == len(prompt):
        # Other tokens that give the same message are as much as any attack could find.
        guessed = inputs | {
            "input_ids": torch.cat([ids.new_tensor([guess]), ids[:, len(guess) :]], 1)
        }
        gap = client(*client.module.arguments(guessed))[0] - sent
        if gap.norm() <= 1e-4 * (sent - sent.mean(dim=0)).norm():
            return None
    return f"the attack does not suit this client, and reads only {share:.0%} of a known text"
