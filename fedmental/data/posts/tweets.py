"""Read the JSON Lines timelines that CLPsych and MTL-D both use."""

from typing import IO

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes, Post
from fedmental.data.files import json_lines, lines_of
from fedmental.data.headers import cell_text
from fedmental.data.posts.times import read_time
from fedmental.errors import InputError


def read_tweets(file: IO[bytes], where: object, settings: DataSettings, notes: Notes) -> list[Post]:
    """Return the text and time of each tweet in a timeline, and drop the empty ones."""
    posts = []
    for number, tweet in json_lines(lines_of(file, where), where):
        if "text" not in tweet:
            raise InputError(f'{where}, line {number}: the tweet has no "text". Remove the line.')
        if text := cell_text(tweet["text"]):
            is_timed = "created_at" in tweet and settings.time_column != UNREAD
            time = read_time([tweet["created_at"]], settings.day_first) if is_timed else ()
            posts.append(Post(text, *time))
        else:
            notes.drop("rows with no text")
    return posts
