"""Choose the groups whose figures are withheld, so that none follows from those that are shown."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def withheld(
    groups: Mapping[Name, Iterable[Hashable]], fewest: int, also: Iterable[Name] = ()
) -> set[Name]:
    """Return the groups to withhold from a table that also shows their total.

    `groups` has the people of each group. Those with under `fewest` are withheld, empty ones
    included, and so are those in `also`. The total less the shown groups gives the withheld ones
    together, so the next smallest join them until that is `fewest` people (complementary
    suppression). A person may be in several groups: the people who are in no shown group must
    then be enough too, or none.
    """
    people = {name: set(own) for name, own in groups.items()}
    hidden = {name for name, own in people.items() if len(own) < fewest} | set(also)
    if not hidden:
        return hidden
    shown = sorted(people.keys() - hidden, key=lambda name: (len(people[name]), str(name)))
    times_shown = Counter(person for name in shown for person in people[name])
    together = {person for name in hidden for person in people[name]}
    for name in shown:
        unseen = sum(not times_shown[person] for person in together)
        if len(together) >= fewest and not 0 < unseen < fewest:
            break
        hidden.add(name)
        together |= people[name]
        times_shown.subtract(people[name])
    return hidden
