"""Read the JSON Lines timelines that CLPsych and MTL-D both use."""

from typing import IO

from fedmental.data.corpus import Notes
from fedmental.data.files import json_lines, lines_of
from fedmental.data.headers import cell_text
from fedmental.errors import InputError


def read_tweets(file: IO[bytes], where: object, notes: Notes) -> list[str]:
    """Return the text of each tweet in a timeline, and drop the empty ones."""
    posts = []
    for number, tweet in json_lines(lines_of(file, where), where):
        if "text" not in tweet:
            raise InputError(f'{where}, line {number}: the tweet has no "text". Remove the line.')
        if text := cell_text(tweet["text"]):
            posts.append(text)
        else:
            notes.drop("rows with no text")
    return posts
