"""Public datasets in their own layouts. To add one, subclass `Layout` in one of these modules."""

from pathlib import Path

from spl_uad_hf.data.layouts import digital, physical, unified  # noqa: F401
from spl_uad_hf.data.layouts.base import Layout, choose_protocol
from spl_uad_hf.data.listing import Listing
from spl_uad_hf.errors import DataError


def recognise(root: Path) -> Layout | None:
    """Return the layout that a folder is in, if any."""
    layouts = (kind(root) for kind in Layout.__subclasses__())
    return next((layout for layout in layouts if layout.matches()), None)


def read_layout(layout: Layout, protocol: str | int | None) -> Listing:
    root, name, protocols = layout.root, layout.name, layout.protocols()
    listed = layout.read(choose_protocol(root, protocols, protocol) if protocols else "")
    if not (entries := [entry._replace(source=name) for entry in listed]):
        raise DataError(f"{root} is laid out like {name}, but lists no files. Is the download complete?")
    return Listing(
        name, str(root), name, root.absolute(), entries, layout.live_label, bool(protocols), layout.complete
    )
