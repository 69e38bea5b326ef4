"""Roboflow's file names, which tell the copies that it made of one picture, in whatever format they were exported."""

import re
from collections import Counter

from spl_uad_hf.data.listing import Entry

# "ann_jpg.rf.<hash>.jpg", and for a video's frame "door_mp4-12_jpg.rf.<hash>.jpg". An upload of an export adds more.
_EXPORTED = re.compile(r"(.+?)[._-]rf[._-][0-9A-Za-z]{20}")
_FRAME = re.compile(r"(.+_(?:mp4|mov|avi|mkv|webm))-t?-?\d+.*", re.IGNORECASE)


def original_of(path: str) -> str | None:
    """Return the name of the picture or video that Roboflow made a file from, or None for any other file."""
    if ".rf." not in path or not (exported := _EXPORTED.match(path.replace("\\", "/").rpartition("/")[2])):
        return None
    return frame[1] if (frame := _FRAME.fullmatch(exported[1])) else exported[1]


def with_originals(entries: list[Entry]) -> list[Entry]:
    """Make the files of one original one recording: it stays on one side of a split, and counts once in intervals."""
    originals = {entry.path: name for entry in entries if not entry.video and (name := original_of(entry.path))}
    shared = {name for name, count in Counter(originals.values()).items() if count > 1}
    return [
        entry._replace(video=entry.video or originals[entry.path]) if originals.get(entry.path) in shared else entry
        for entry in entries
    ]
