"""Keep the participant's turns of an interview or a chat. A model wrote the word lists."""

from collections import defaultdict
from collections.abc import Set

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.headers import column_key
from fedmental.data.labels import label_text
from fedmental.data.posts.table import PostsFile
from fedmental.errors import InputError

_PARTICIPANTS = {
    *"participant interviewee respondent subject client patient caller texter seeker".split(),
    *("help seeker", "user", "human"),
}
_INTERVIEWERS = {
    *"interviewer ellie investigator researcher experimenter examiner assessor".split(),
    *"therapist counsellor counselor clinician doctor psychologist psychiatrist nurse".split(),
    *"supporter helper listener agent assistant system bot chatbot".split(),
}


def keep_own_turns(file: PostsFile, settings: DataSettings, notes: Notes) -> None:
    """Remove other speakers' turns from a file's rows. Each user's are judged on their own."""
    if not file.speaker:
        return
    rows_of = defaultdict(list)
    for row in file.rows:
        rows_of[row.site, row.user].append(row)
    given = set(map(label_text, as_list(settings.speaker)))
    may_be_a_job = column_key(file.speaker) == "role" and not settings.speaker_column
    for (_, user), rows in rows_of.items():
        speakers = {post.speaker for row in rows for post in row.posts} - {""}
        is_dialogue = len(speakers) > 1 and not speakers.isdisjoint(_INTERVIEWERS)
        if not (given or is_dialogue) and (may_be_a_job or not speakers):
            continue
        if file.is_nested and not (given or settings.speaker_column):
            # The table lists these turns as the user's posts.
            if len(speakers) > 1:
                notes.warnings.append(
                    f"{file.path.name}: every speaker's turns are read as the user's posts. For "
                    f"the participant's alone, give --data.speaker_column {file.speaker}."
                )
                return
            continue
        own = given or _participant(speakers, label_text(user))
        if own is None:
            raise InputError(
                f"{file.place} {rows[0].number}: {file.speaker!r} names {len(speakers)} speakers "
                "for this user, and it is not clear whose turns count. Name the participant with "
                "--data.speaker NAME, or give --data.speaker_column none to read every turn."
            )
        for row in rows if given or own != speakers else ():
            kept = [post for post in row.posts if post.speaker in own]
            notes.drop("turns of the interviewer or another speaker", len(row.posts) - len(kept))
            row.posts[:] = kept


def _participant(speakers: Set[str], user: str) -> Set[str] | None:
    """Return the speaker who is the user, nobody if only others speak, or None if it is unclear."""
    named, others = speakers & {*_PARTICIPANTS, user}, speakers - _INTERVIEWERS
    if len(named) == 1:
        return named
    return others if len(others) <= 1 else None
