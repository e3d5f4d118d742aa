"""How prompts and answers are laid out for a language model.

A row of `segments` marks each position as padding (0), prompt (1), or part of answer k (2 + k).
Every answer follows the prompt directly and sees no other answer, so one pass scores them all.
An answer's last token is only predicted, and is not in the row.
"""

from collections.abc import Callable

import torch

PADDING, PROMPT, FIRST_ANSWER = 0, 1, 2
IGNORED = -100  # In `labels`: no loss at this position.


def position_ids(segments: torch.Tensor) -> torch.Tensor:
    """Return each token's position, with every answer numbered on from the prompt's end."""
    return (visible(segments).sum(dim=-1) - 1).clamp(min=0)


def visible(segments: torch.Tensor) -> torch.Tensor:
    """(rows, queries, keys): which earlier positions each position attends to."""
    keys, queries = segments[:, None, :], segments[:, :, None]
    return ((keys == PROMPT) | (keys == queries)).tril()


def predicting(segments: torch.Tensor) -> torch.Tensor:
    """The positions whose logits are an answer's next token: the prompt's last, and answers'."""
    columns = torch.arange(segments.shape[1], device=segments.device)
    last_of_prompt = (segments == PROMPT).sum(dim=1, keepdim=True) - 1
    return (segments >= FIRST_ANSWER) | (columns == last_of_prompt)


def by_answer(
    step: Callable[[torch.Tensor], torch.Tensor], states: torch.Tensor, segments: torch.Tensor
) -> torch.Tensor:
    """Apply a step that knows nothing of segments, so that each answer follows the prompt."""
    result = step(states)
    for answer in range(FIRST_ANSWER + 1, int(segments.max()) + 1):
        is_own = segments == answer
        order = (~is_own & (segments != PROMPT)).argsort(dim=1, stable=True)[..., None]
        own = step(states.take_along_dim(order, 1)).take_along_dim(order.argsort(dim=1), 1)
        result = torch.where(is_own[..., None], own, result)
    return result


def answer_loss(logits: torch.Tensor, segments: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Mean cross-entropy of the true answers' tokens, from logits at `predicting` positions."""
    return torch.nn.functional.cross_entropy(
        logits, labels[predicting(segments)], ignore_index=IGNORED
    )


def answer_likelihoods(logits: torch.Tensor, answers: list[list[int]]) -> torch.Tensor:
    """Return each answer's log likelihood, with a row a prompt.

    `logits` are at the `predicting` positions of rows that each hold all of the `answers`.
    """
    logs = (
        logits.float().log_softmax(dim=-1).unflatten(0, (-1, 1 + sum(len(a) - 1 for a in answers)))
    )
    columns, start = [], 1
    for answer in answers:
        places = [0, *range(start, start + len(answer) - 1)]
        columns.append(logs[:, places, answer].sum(dim=1))
        start += len(answer) - 1
    return torch.stack(columns, dim=1)
