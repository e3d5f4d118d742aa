"""People who withdrew consent. A mistyped id would leave its owner in training, so is an error."""

from collections.abc import Callable

from fedmental.deployment.credentials import POLICY
from fedmental.deployment.policy import Refused, Site
from fedmental.records.surveys.survey import Survey


class UnmatchedWithdrawal(Refused):
    """Its message names no id. `detail` does, and stays at the site."""

    def __init__(self, detail: str) -> None:
        super().__init__("an id in its policy's `withdrawn` matches nobody. See its own log.")
        self.detail = detail


def left_out(site: Site, ids_in_data: Callable[[], set[str]]) -> set[str]:
    """The ids to leave out. The data is read only if there is something to check."""
    withdrawn, removed = set(site.policy.withdrawn), set(site.policy.already_removed)
    expected = withdrawn - removed
    if expected and (unmatched := expected - ids_in_data()):
        raise UnmatchedWithdrawal(
            f"{site.folder / POLICY}, withdrawn: nobody in the data has the id "
            f"{', '.join(map(repr, sorted(unmatched)))}. Correct it, or if their rows are gone or "
            "unusable, list it under `already_removed`."
        )
    return withdrawn | removed


def left_out_of_survey(site: Site, survey: Survey) -> set[str]:
    if not survey.schema.id:
        # Row numbers are not ids: one that was removed is now somebody else's.
        if set(site.policy.withdrawn) - set(site.policy.already_removed):
            raise Refused("The policy lists withdrawn people, but the schema has no `id`. Add it.")
        return set()
    return left_out(site, lambda: {one.id for one in survey.respondents})
