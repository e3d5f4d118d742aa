"""Normalise survey answers, and order them on a scale.

A model wrote the word lists.
"""

import re
from collections.abc import Callable, Collection
from functools import partial

from fedmental.data.headers import plain

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
YES_NO = {"no": ["n", "false", "0"], "yes": ["y", "true", "1"]}

_NUMBER = re.compile(r"[+-]?(\d{1,15}([.,]\d{0,40})?|[.,]\d{1,40})(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,234 may be a thousand, or may be one.
_GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}((,\d{3}){1,4}\.\d{1,20}|(,\d{3}){2,4})")
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}((\.\d{3}){1,4},\d{1,20}|(\.\d{3}){2,4})")
_GROUPED_BY_SPACES = re.compile(r"[+-]?[1-9]\d{0,2}([ ']\d{3}){1,4}([.,]\d{1,20})?")

# Lowest first. Answers between two bars rank alike.
_SCALES = [
    "never,not at all,none of the time,at no time|almost never,hardly ever,very rarely"
    "|rarely,seldom,a little of the time|several days,once in a while,occasionally"
    "|sometimes,some of the time,some days|less than half the time|about half the time"
    "|more than half the days,over half the days,more than half the time"
    "|fairly often,a good bit of the time|often,frequently|very often,very frequently"
    "|usually,most of the time,most days|almost always,nearly always,nearly every day"
    "|always,all of the time,all the time,constantly,every day",
    "none,no,normal,absent,not at all|minimal,very mild|slight|mild|moderate|moderately severe"
    "|marked|severe|very severe|extremely severe,extreme,profound",
    "none|very low|low,below average|medium,moderate,average|high,above average|very high",
    "terrible,awful|very poor,very bad|poor,bad|below average|fair,average,ok,okay,acceptable"
    "|above average|good|very good|excellent",
    "definitely not|no,nein,non,nee,nej|probably not|maybe,unsure,not sure,might or might not"
    "|probably,probably yes|yes,ja,oui,s\u00ed,si,sim|definitely,definitely yes",
]
_STRENGTHS = (
    "not at all,none,not,no|not very,not so,not too,not much,very slightly,very little,hardly"
    "|slightly,a little bit,a little,a bit,mildly,little|somewhat,some,partly,tend to"
    "|moderately,a moderate amount,fairly|quite a bit,quite a lot,quite,mostly,rather"
    "|a lot,much,considerably|very much,very,a great deal,highly|strongly,severely"
    "|extremely,completely,totally,entirely,definitely"
)
_UNMARKED_STRENGTH = 5.5  # `Agree` is between `Mostly agree` and `Strongly agree`.
_MIDDLE = re.compile(r"neutral|neither .*|undecided|(about )?the same|no change|unsure|not sure")
_OPPOSITES = {
    **{"difficult": "easy", "hard": "easy", "bad": "good", "poor": "good", "worse": "better"},
    **{"false": "true", "negative": "positive", "oppose": "support", "sad": "happy"},
}
_DAYS = {"minute": 1 / 1440, "min": 1 / 1440, "hour": 1 / 24, "hr": 1 / 24, "day": 1, "night": 1}
_DAYS |= {"week": 7, "fortnight": 14, "month": 30, "year": 365}
_UNIT = "|".join(_DAYS)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()
_REWORDINGS = [
    (r"(?<=\d),(?=\d{3}\b)", ""),
    (r"(?<=\d),(?=\d)", "."),
    (r"(?<=\d)k\b", "000"),
    (r"\bdaily\b", "1 per day"),
    (r"\b(week|month|year)ly\b", r"1 per \1"),
    (r"^(almost |nearly )?every (?=\D)", "1 per "),
    (r"\bonce\b", "1"),
    (r"\btwice\b", "2"),
    (r"\b(a few|several|a couple of)\b", "3"),
    (r"\bhalf an hour\b", "30 minutes"),
    (r"(^|than |under |over |about |to )an? ", r"\g<1>1 "),
    *((rf"\b{word}\b", str(number)) for number, word in enumerate(_NUMBER_WORDS)),
]
_AMOUNT_WORDS = {
    *(f"{unit}{plural}" for unit in _DAYS for plural in ("", "s")),
    *_NUMBER_WORDS,
    *"a an and or to per each every than between about time times once twice few several".split(),
    *"less fewer under below up at most more over above least half old".split(),
}
_BELOW = re.compile(r"\b(less|fewer|under|below|younger|up to|at most)\b|<|\u2264")
_ABOVE = re.compile(r"\b(more|over|above|older|at least|greater|plus)\b|>|\+|\u2265")

_MOST_STEPS = 7

Rank = Callable[[str], float | None]

REFUSALS = frozenset(
    [
        *"refused|declined|no answer|not answered|no response|missing|skipped".split("|"),
        *(
            f"{who}{wish} {verb}"
            for who in ("", "i ", "i'd ", "i would ", "would ")
            for wish in ("prefer not to", "rather not", "decline to", "declined to", "refuse to")
            for verb in ("say", "answer", "disclose", "respond", "state")
        ),
    ]
)
NO_ANSWER = REFUSALS | {"don't know", "dont know", "do not know"}
NOT_ON_A_SCALE = NO_ANSWER | {".", "not applicable", "does not apply", "i don't know", "unknown"}


def _ranks(scale: str) -> dict[str, float]:
    return {word: at for at, alike in enumerate(scale.split("|")) for word in alike.split(",")}


_WORD_RANKS = list(map(_ranks, _SCALES))
_STRENGTH_RANKS = _ranks(_STRENGTHS)
_STRENGTH = re.compile(rf"\b({'|'.join(sorted(_STRENGTH_RANKS, key=len, reverse=True))})\b")
SCALE_WORDS = frozenset().union(*_WORD_RANKS, _STRENGTH_RANKS, ["agree", "disagree", "neutral"])


def answer_text(cell: object) -> str:
    """Normalise an answer, so that `Yes` equals `'yes'`, and `5` equals `5.0` and `5,0`."""
    text = plain(cell)
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    number = as_number(text)
    return text if number is None else f"{number + 0.0:.15g}"


def as_number(text: str) -> float | None:
    """Parse a number with a decimal point or comma. Returns None if it is none, or ambiguous."""
    if _GROUPED_BY_COMMAS.fullmatch(text):
        return float(text.replace(",", ""))
    if _GROUPED_BY_POINTS.fullmatch(text):
        return float(text.replace(".", "").replace(",", "."))
    if _GROUPED_BY_SPACES.fullmatch(text):
        return float(re.sub("[ ']", "", text).replace(",", "."))
    if not _NUMBER.fullmatch(text) or has_doubtful_comma(text):
        return None
    return float(text.replace(",", "."))


def is_score(answers: Collection[str]) -> bool:
    """Whether an outcome's answers are more numbers than a rating usually has."""
    return len(answers) > _MOST_STEPS and all(as_number(one) is not None for one in answers)


def has_doubtful_comma(text: str) -> bool:
    """Whether a number's comma could mark either thousands or decimals, as in `1,234`."""
    return bool(_THOUSANDS.fullmatch(text))


def without_thousands(text: str, mark: str) -> str:
    """Remove this mark from a number such as `1,234`, where it could also mark decimals."""
    is_marked = mark in text and has_doubtful_comma(text.replace(mark, ","))
    return text.replace(mark, "") if is_marked else text


def in_order(answers: Collection[str]) -> list[str] | None:
    """Sort answers from lowest to highest. Returns None unless one scale ranks them all apart."""
    bare = {answer: _bare(answer) for answer in answers}
    stems = {_strength(text)[1] for text in bare.values() if not _MIDDLE.fullmatch(text)}
    scales: list[Rank] = [ranks.get for ranks in _WORD_RANKS]
    if low := _low_pole(stems, has_middle=any(map(_MIDDLE.fullmatch, bare.values()))):
        scales.append(partial(_bipolar_rank, low))
    elif len(stems - {""}) <= 1:
        scales.append(lambda text: _strength(text)[0])
    attempts = [{answer: rank(bare[answer]) for answer in answers} for rank in scales]
    attempts += [{answer: rank(answer) for answer in answers} for rank in (numbered, _amount)]
    for attempt in attempts:
        ranks = {answer: rank for answer, rank in attempt.items() if rank is not None}
        if len(set(ranks.values())) == len(answers):
            return sorted(answers, key=ranks.__getitem__)
    return None


def is_on_a_scale(answer: str) -> bool:
    """Whether an answer is a usual point of a scale, and so not free text, however rare it is."""
    strength, stem = _strength(_bare(answer))
    is_amount = _amount(answer) is not None and len(answer) < 30
    is_amount &= len(set(re.findall(r"[^\W\d]+", answer)) - _AMOUNT_WORDS) <= 1  # As `2 drinks`.
    is_graded = strength != _UNMARKED_STRENGTH and " " not in stem
    return _bare(answer) in SCALE_WORDS or bool(_MIDDLE.fullmatch(answer)) or is_graded or is_amount


def _bare(answer: str) -> str:
    """Remove an explanation such as `(once a week)` from an answer."""
    return re.split(r" ?\(| - |: ", answer)[0].rstrip(".")


def _strength(text: str) -> tuple[float, str]:
    """Split an answer such as `strongly agree` into its intensifier's rank and the rest."""
    text = re.sub(r"^not (.+) at all$", r"not at all \1", text)
    word = _STRENGTH.search(text)
    if not word:
        return _UNMARKED_STRENGTH, text
    return _STRENGTH_RANKS[word[1]], " ".join(text.replace(word[1], "", 1).split())


def _low_pole(stems: set[str], has_middle: bool) -> str | None:
    """Return the low end of a bipolar scale, such as `disagree`, or None if there is none."""
    if len(stems) == 1:  # Nobody chose the other side.
        (stem,) = stems
        if stem in ("disagree", "dissatisfied") or (has_middle and stem in _OPPOSITES):
            return stem
        if has_middle and stem:
            return stem if stem.startswith(("dis", "un")) else f"not {stem}"
    if len(stems) != 2:
        return None
    for low, high in (sorted(stems), sorted(stems, reverse=True)):
        if _OPPOSITES.get(low) == high or re.fullmatch(f"(dis|un|in|im){re.escape(high)}", low):
            return low
    return None


def _bipolar_rank(low: str, text: str) -> float:
    """Rank an answer on a bipolar scale whose low end is `low`. The midpoint is 0."""
    if _MIDDLE.fullmatch(text):
        return 0
    strength, stem = _strength(text)
    return -strength - 1 if stem == low else strength + 1


def numbered(answer: str) -> float | None:
    """Return the number in an answer such as `2 = Often`, `+2 (better)` or `Often (2)`."""
    answer = answer.replace("\u2212", "-")
    number = re.match(r"\(?([+-]?\d{1,3})(\)| ?[=:.(-] ?[a-z]|$)", answer)
    number = number or re.search(r"\(([+-]?\d{1,3})\)$", answer)
    return float(number[1]) if number else None


def _amount(answer: str) -> float | None:
    """Return an amount or the start of a range: in days, or times a day, if it has a unit."""
    if _bare(answer) in ("never", "none", "not at all"):
        return float("-inf")
    for pattern, replacement in _REWORDINGS:
        answer = re.sub(pattern, replacement, answer)
    number = re.search(r"(^-)?\d{1,12}(\.\d+)?", answer)
    if not number:
        return None
    amount = float(number[0])
    if _BELOW.search(answer) and len(re.findall(r"\d+(?:\.\d+)?", answer)) == 1:
        amount -= 0.001
    elif _ABOVE.search(answer):
        amount += 0.001
    unit = re.match(rf"[^a-z]*(?:(?:to|and|or) [^a-z]*)?({_UNIT})s?\b", answer[number.end() :])
    period = re.search(rf"(?:\b(?:per|a|an|each) |/ ?)({_UNIT})\b", answer)
    return amount * (_DAYS[unit[1]] if unit else 1) / (_DAYS[period[1]] if period else 1)
