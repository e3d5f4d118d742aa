"""Cut a schema down to what one file asks."""

from collections import Counter

from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import plain
from fedmental.records.surveys.schema import Question, Schema
from fedmental.records.surveys.sheet import Sheet


def pruned(schema: Schema, sheet: Sheet, notes: Notes) -> Schema:
    """Without the optional questions that the file lacks: they were never asked.

    The rest become required, because a run stores this schema and its model reads them all.
    """
    if len(schema.required) == len(schema.questions):
        return schema
    asked = {
        name: question
        for name, question in schema.questions.items()
        if not question.optional or sheet.find(schema.column_of(name)) is not None
    }
    if len(asked) == 1:
        raise InputError(
            f"{sheet.path}, header: has none of the optional questions of {schema.name}, which "
            "leaves nothing to predict from. Check the columns' names, or give another schema."
        )
    doubled = _doubled_items(asked)
    if doubled:
        notes.warnings.append(
            f"{sheet.path.name}: has several columns for one item, so these are read as separate "
            f"questions: {', '.join(doubled)}."
        )
    questions = {
        name: question.model_copy(
            update={"optional": False, "item": None if name in doubled else question.item}
        )
        for name, question in asked.items()
    }
    return schema.model_copy(update={"questions": questions})


def _doubled_items(asked: dict[str, Question]) -> list[str]:
    """A file that joins several waves has an item under its old name and its new one."""
    items = {name: plain(one.item) for name, one in asked.items() if one.item and one.optional}
    uses = Counter(items.values())
    return [name for name, item in items.items() if uses[item] > 1]
