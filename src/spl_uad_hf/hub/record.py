"""These names are in `hub.folder`."""

from spl_uad_hf.hub.folder import Record, inherited, read_record, record_for_weights, write_record

__all__ = ["Record", "inherited", "read_record", "record_for_weights", "write_record"]
