"""These names are in `hub.folder`."""

from spl_uad_hf.hub.folder import CALIBRATION, ROLES, SEEN_FILE, TRAINING, extend_seen, read_seen, write_seen

__all__ = ["CALIBRATION", "ROLES", "SEEN_FILE", "TRAINING", "extend_seen", "read_seen", "write_seen"]
