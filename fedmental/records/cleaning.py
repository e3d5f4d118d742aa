"""FedMental's cleaning (its section 3.2): retweet tokens, mentions, URLs, numbers, contractions."""

import html
import re
from functools import lru_cache

_REMOVED = re.compile(
    r"""
      (?i:https?://|\bwww\.)\S+
    | \bRT\b:?
    | (?<!\w)@\w+:?
    | (?<![\w/])/?u/[\w-]+
    | (?<!\w)\d++(?:[.,:/]\d++)*+(?!\w)
    """,
    re.VERBOSE,
)

_VERBS = "do does did is are was were has have had could should would must need might"
_EXPANSIONS = {
    **{f"{verb}n't": f"{verb} not" for verb in _VERBS.split()},
    **{f"{who}'s": f"{who} is" for who in "he she it that there here what who where how".split()},
    **{f"{who}'re": f"{who} are" for who in "you we they who".split()},
    **{f"{who}'ve": f"{who} have" for who in "i you we they who could should would must".split()},
    **{f"{who}'ll": f"{who} will" for who in "i you he she it we they that who".split()},
    **{f"{who}'d": f"{who} would" for who in "i you he she it we they that who".split()},
    "i'm": "i am",
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "shan't": "shall not",
    "ain't": "is not",
    "let's": "let us",
}
# People leave apostrophes out, and C-SSRS has none. These are words in their own right, and stay.
_REAL_WORDS = {"its", "were", "whore", "ill", "hell", "shell", "well", "id", "shed", "wed", "lets"}
_EXPANSIONS |= {
    bare: expansion
    for short, expansion in _EXPANSIONS.items()
    if (bare := short.replace("'", "")) not in _REAL_WORDS
}
_WORD = re.compile(r"\w+(?:'\w+)?")


def clean_post(post: str) -> str:
    return " ".join(filter(None, map(_clean_token, html.unescape(post).split())))


@lru_cache(maxsize=2**18)  # No rule looks past a space, and most words recur.
def _clean_token(token: str) -> str:
    text = _REMOVED.sub(" ", token.replace("\u2019", "'"))
    return " ".join(_WORD.sub(_expand, text).split())


def _expand(match: re.Match[str]) -> str:
    word = match[0]
    expansion = _EXPANSIONS.get(word.lower())
    return word if expansion is None else word[0] + expansion[1:]
