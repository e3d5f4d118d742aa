"""Read respondents' outcomes from their first message to `CentredLogistic`, which holds them."""

import random
from statistics import fmean
from typing import Any

from fedmental.features.survey_columns import Columns
from fedmental.tools.auditing.cut import commonest_share
from fedmental.tools.auditing.replay import PlannedTask, Replay
from fedmental.tools.auditing.updates import MOST_USERS, not_attacked
from strategies import CentredLogistic


def outcome_recovery(task: PlannedTask) -> dict[str, Any]:
    """As if each person were a device of their own."""
    strategy = task.strategy
    people = task.train
    if not (isinstance(strategy, CentredLogistic) and people.groups and not people.batch_size):
        return not_attacked("the audit has no attack on this strategy's updates of respondents")
    if strategy.secure_sum:
        return not_attacked("the audit has no attack on secure sums of respondents")
    columns = people.inputs
    assert isinstance(columns, Columns)
    config = task.config
    replay = Replay(task, config)
    speaking = [person for person, size in enumerate(people.sizes) if size]
    attacked = random.Random(config.seed).sample(speaking, min(len(speaking), MOST_USERS))
    guesses = []
    truths = []
    for person in attacked:
        sent = replay.send(strategy.weights, strategy.instructions(1, [person]), people)
        labels = sent.total[len(strategy.weights[0]) :]
        for row in people.rows_of(person):
            sample = columns.samples[row]
            truth = task.split.truthful(sample).output
            guess = labels[columns.tensors["allowed"][row].numpy()].argmax()
            guesses.append(sample.topic.answers[guess] == truth)
            truths.append((sample.topic.name, truth))
    return {
        "label_recovery": fmean(guesses),
        "label_baseline": commonest_share(truths),
        "label_attack": "updates",
        "label_not_attacked": None,
        "label_users": len(attacked),
        "label_rounds": 1,
    }
