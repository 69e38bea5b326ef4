"""Choose a dataset's entries by split, and give them their final labels and names."""

from collections.abc import Collection, Sequence

from spl_uad_hf.data.labelling import label_entries
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.lists import has_video_suffix
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LIVE, TRAIN


def split_of(entry: Entry) -> str:
    return entry.split or TRAIN


def usable_splits(listing: Listing, options: DataOptions) -> list[str]:
    """Return the splits in the order of the list, without those that have no labels and so cannot be used."""
    splits = list(dict.fromkeys(map(split_of, listing.entries)))
    if options.assume_live or options.allow_unlabelled:
        return splits
    labelled = {split_of(entry) for entry in listing.entries if entry.label is not None or entry.fault}
    # Where nothing has a label, `select` says so.
    return [split for split in splits if split in labelled] or splits


def select(listing: Listing, splits: Collection[str], options: DataOptions, mixed: bool) -> list[Entry]:
    """Return the entries of some splits, in the order of the list. Faults in other splits do not matter."""
    entries = [entry for entry in listing.entries if split_of(entry) in splits]
    _refuse(listing, [entry for entry in entries if entry.fault])
    _refuse(listing, [entry for entry in entries if not _is_unicode(entry.path)], "the name is not UTF-8. Rename it.")
    entries = label_entries(listing, entries)
    if options.assume_live:
        attacks = [entry for entry in entries if entry.label not in (LIVE, None) or entry.attack_type]
        _refuse(listing, attacks, "it is labelled as an attack, but only live faces may be given here. Leave it out.")
        entries = [entry._replace(label=LIVE) for entry in entries]
    elif not options.allow_unlabelled:
        fix = "Put it in a folder named" if listing.layout == "folders" else "Label it"
        unlabelled = [entry for entry in entries if entry.label is None]
        _refuse(listing, unlabelled, f"it has no label. {fix} live, physical, digital or attack.")
    entries = [_name_video(entry) for entry in entries]
    return [_qualify(entry, listing.name) for entry in entries] if mixed else entries


def _refuse(listing: Listing, faulty: Sequence[Entry], cause: str | None = None) -> None:
    if faulty:
        others = f" ({len(faulty) - 1:,} more cannot be used either.)" if len(faulty) > 1 else ""
        raise DataError(f"{listing.place(faulty[0])}: {cause or faulty[0].fault}{others}")


def _is_unicode(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def _name_video(entry: Entry) -> Entry:
    is_own_recording = entry.video is None and has_video_suffix(entry.path)
    return entry._replace(video=entry.path) if is_own_recording else entry


def _qualify(entry: Entry, name: str) -> Entry:
    """Keep one dataset's subject "1" apart from another's."""
    return entry._replace(
        subject=entry.subject and f"{name}/{entry.subject}",
        video=entry.video and f"{name}/{entry.video}",
        group=entry.group and f"{name}/{entry.group}",
        source=entry.source or name,
        private=entry.private if entry.source else (*entry.private, "source"),
    )
