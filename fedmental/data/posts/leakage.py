"""Look for leakage in posts: removed posts, users who state their label, and shared text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fedmental.data.corpus import Post, User

MIN_SHARED_WORDS = 5

# A model wrote these English patterns. They catch the usual phrasings, not every one.
_CONDITION = r"(?:depress\w*|ptsd|bipolar|anxiety|schizophrenia|bpd|ocd|mdd)"
_DISCLOSURE = re.compile(
    rf"""
    \b(?:
        i(?:['\u2019]?(?:m|ve))?\s+
        (?:(?:am|was|got|get|have|had|been|being|just|recently|finally|also|now|officially
             |clinically|first)\s+){{0,4}}
        (?: diagnosed\b
          | (?:have|suffer\s+from)\s+(?:(?:clinical|major|severe|chronic)\s+)?{_CONDITION}\b
          | (?:attempted|tried)\s+(?:suicide|to\s+(?:kill\s+myself|commit\s+suicide))
          | suicidal\b
        )
      | diagnosed\s+me\b
      | my\s+(?:{_CONDITION}\s+)?diagnosis\b
      | my\s+(?:(?:first|last)\s+)?suicide\s+attempts?\b
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)

# What a forum leaves in place of a post, such as `[deleted by user]` or `[ Removed by Reddit ]`.
_MARK = r"\\?\[ ?(?:removed|deleted)(?: by [\w ]{1,30})? ?\\?\]"
_MARKS = re.compile(_MARK, re.IGNORECASE)
_REMOVED = re.compile(
    rf"{_MARK}|[\[<(]?(?:removed|deleted|redacted|unavailable)[\]>)]?|\[ ?removed by reddit .*\]",
    re.IGNORECASE,
)


def is_removed(text: str) -> bool:
    """Whether a text is only a placeholder for one that was removed."""
    return _REMOVED.fullmatch(text) is not None


def joined_parts(parts: Sequence[str], keep_placeholders: bool) -> str:
    """Join a post's title and body. If either was removed, so is the post.

    A title without its body would show the removal as plainly as the placeholder does.
    """
    whole = "\n".join(parts)
    return whole if keep_placeholders else next(filter(is_removed, parts), whole)


def without_removed(posts: Sequence[Post]) -> tuple[list[Post], int]:
    """Leave out removed posts, and placeholders within others. Also count the placeholders."""
    found = [("", 1) if is_removed(post.text) else _MARKS.subn("", post.text) for post in posts]
    kept = [
        post._replace(text=text) if marks else post
        for post, (text, marks) in zip(posts, found, strict=True)
        if text.strip() or not marks
    ]
    return kept, sum(marks for _, marks in found)


def leakage_warnings(users: Sequence[User]) -> list[str]:
    """Return a warning for each kind of leakage that is found among the users."""
    return [*_disclosure_warning(users), *_shared_text_warning(users)]


def is_disclosure(post: str) -> bool:
    """Whether a post states its author's diagnosis, suicidality or suicide attempt."""
    return _DISCLOSURE.search(post) is not None


def _disclosure_warning(users: Sequence[User]) -> Iterator[str]:
    """Warn of users whose posts state a diagnosis, with counts by class."""
    disclosing = Counter(user.label for user in users if any(map(is_disclosure, user.posts)))
    if not disclosing:
        return
    sizes = Counter(user.label for user in users)
    shares = ", ".join(
        f"{disclosing[label]} of {sizes[label]} in {label}" for label in sorted(sizes)
    )
    yield (
        f"Self-disclosure: {disclosing.total()} users state a diagnosis, suicidality or an attempt "
        f"({shares}), which can give away the label. --data.remove_disclosures true removes "
        "those posts."
    )


def _shared_text_warning(users: Sequence[User]) -> Iterator[str]:
    """Warn of posts that appear under more than one user."""
    first_author: dict[int, int] = {}
    shared, sharers = set(), set[int]()
    for position, user in enumerate(users):
        for post in user.posts:
            if len(words := post.casefold().split()) >= MIN_SHARED_WORDS:
                key = hash(" ".join(words))
                if (first := first_author.setdefault(key, position)) != position:
                    shared.add(key)
                    sharers |= {first, position}
    if not shared:
        return
    yield (
        f"Shared text: {len(shared)} posts appear under more than one user "
        f"({len(sharers)} users in all). Such duplicates can put the same text, "
        "or the same person, in both training and test."
    )
