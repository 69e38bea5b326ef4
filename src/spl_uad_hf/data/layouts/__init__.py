"""Public datasets in their own layouts. Each module here is one layout, and is found without being registered.

A module has `NAME`, `matches(root)` and `read(root)`, which yields entries. It may also have:

- `protocols(root)`, the names of the protocols on disk. `read` then takes the chosen one as well.
- `LIVE_LABEL`, where its entries keep the dataset's numbers because releases differ.
- `complete(root, entry)`, for what costs a read for each entry.
"""

import functools
import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from spl_uad_hf.data.listing import Listing
from spl_uad_hf.data.lists import choose_protocol
from spl_uad_hf.errors import DataError


def recognise(root: Path) -> ModuleType | None:
    """Return the module of the layout that a folder is in, if any."""
    layouts = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return next((layout for layout in layouts if layout.matches(root)), None)


def read_layout(layout: ModuleType, root: Path, protocol: str | int | None) -> Listing:
    """List a folder that `layout` matches."""
    protocols = layout.protocols(root) if hasattr(layout, "protocols") else []
    entries = layout.read(root, choose_protocol(root, protocols, protocol)) if protocols else layout.read(root)
    listing = Listing(
        layout=layout.NAME,
        origin=str(root),
        name=layout.NAME,
        root=root.absolute(),
        entries=[entry._replace(source=layout.NAME) for entry in entries],
        live_label=getattr(layout, "LIVE_LABEL", None),
        has_protocols=bool(protocols),
        complete=functools.partial(layout.complete, root) if hasattr(layout, "complete") else None,
    )
    if not listing.entries:
        raise DataError(f"{root} is laid out like {layout.NAME}, but lists no files. Is the download complete?")
    return listing
