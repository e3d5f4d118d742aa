"""Generate users who are plainly not people, for the demo and for tests.

Posts are random words. Histories have log-normal lengths, as real ones roughly do. A few marker
words are more likely in the treatment class, at a rate that varies by user, so the classes
overlap and no model can be perfect.
"""

import itertools
import random

from fedmental.data.corpus import CONTROL, TREATMENT, Post, Source

_SEED = 20_240_101
_TREATMENT_SHARE = 0.55
_MEDIAN_MARKER_RATE = {CONTROL: 0.012, TREATMENT: 0.06}
_MARKERS = ["tired", "alone", "empty", "sleepless", "hopeless", "numb", "worthless", "crying"]
_FILLER = ["".join(parts) for parts in itertools.product("bdgkmnprvz", "aeiou", "lx", "aeiou")]
_FILLER_WEIGHTS = list(itertools.accumulate(1 / (rank + 5) for rank in range(len(_FILLER))))


def generate_users(count: int) -> Source:
    """Generate `count` labelled users.

    They are the same every time, so that a run's seed changes only its split and training.
    """
    generator = random.Random(_SEED)
    posts, levels = {}, {}
    for number in range(count):
        user = f"synthetic-{number:05d}"
        levels[user] = TREATMENT if generator.random() < _TREATMENT_SHARE else CONTROL
        rate = _MEDIAN_MARKER_RATE[levels[user]] * generator.lognormvariate(0, 0.6)
        history_length = 1 + int(generator.lognormvariate(2.2, 0.9))
        posts[user] = [Post(_post(generator, rate)) for _ in range(history_length)]
    known = frozenset({CONTROL, TREATMENT})
    return Source("synthetic", posts, levels, frozenset({TREATMENT}), known_labels=known)


def _post(generator: random.Random, marker_rate: float) -> str:
    words = generator.choices(_FILLER, cum_weights=_FILLER_WEIGHTS, k=generator.randint(8, 30))
    return " ".join(
        generator.choice(_MARKERS) if generator.random() < marker_rate else word for word in words
    )
