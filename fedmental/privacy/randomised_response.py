"""Randomised response (Warner 1965) on each answer, with epsilon divided among the questions."""

from collections.abc import Mapping

import numpy as np

from fedmental.data.partition import seed_key
from fedmental.data.surveys.survey import Survey
from fedmental.privacy.caveats import meaning
from fedmental.privacy.mechanism import Mechanism
from fedmental.privacy.own_answers import Responses, code_of, possible_answers
from fedmental.privacy.planning import noise_source
from strategies.randomised_response import RandomisedResponse
from strategies.randomness import Purpose, Vector


class RandomisedAnswers(Mechanism):
    """Each training respondent keeps or changes each answer at random, once."""

    name = "randomised-response"

    def describe(self) -> list[str]:
        return [
            "The mechanism is differential privacy by randomised response. Each training "
            "respondent's answers are changed at random, once, with epsilon divided among the "
            "questions. Free text and unbounded numbers are not used.",
            *meaning(self.epsilon, 0.0, self.unit, "local"),
            f"`epsilon_replace`, for one person's data replaced, is {self.epsilon:.4g} too.",
            "If a survey is a cross join, or its schema tells people apart by their answers, the "
            "epsilon holds only if the partition is public. The run then warns of it.",
        ]

    def _respond(self, survey: Survey, number: int, names: Mapping[int, str]) -> Responses:
        questions = list(survey.schema.questions.values())
        fields = [at for at, question in enumerate(questions) if question.is_bounded]
        draws = self._draws(survey, number, names, len(fields))
        table: list[list[str | None]] = [[None] * len(questions) for _ in names]
        releases = []
        for at, uniforms in zip(fields, draws.T, strict=True):
            domain = [*possible_answers(questions[at]), None]
            truths = [code_of(survey.respondents[row].answers[at], questions[at]) for row in names]
            release = RandomisedResponse(self.epsilon / len(fields), len(domain))
            releases.append(release)
            codes = release.respond(np.array(truths, int), uniforms)
            for answers, code in zip(table, codes, strict=True):
                answers[at] = domain[code]
        return table, releases

    def _draws(self, survey: Survey, number: int, names: Mapping[int, str], fields: int) -> Vector:
        """A uniform number for each field of each row. Keyed, they follow from the row's name."""
        noise = noise_source(self.config)
        if self.config.data.partition == "stratified":
            draws = noise.uniform(len(survey.respondents) * fields, Purpose.RESPONSE, number)
            return draws.reshape(-1, fields)[list(names)]
        keys = map(seed_key, names.values())
        own = [noise.uniform(fields, Purpose.RESPONSE, 0, key) for key in keys]
        return np.reshape(own, (len(names), fields))
