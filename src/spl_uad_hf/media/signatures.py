"""What a file is, by its first bytes: suffixes lie."""

import re

SIGNATURE_BYTES = 16

_PICTURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
}
_VIDEOS = {
    # MP4 shares its container with still pictures. Old QuickTime files have no ftyp box.
    "MP4": rb"\0\0..ftyp(?!hei|hev|mif1|msf1|avi[fs]|crx)|\0...(moov|wide|free|skip)|....mdat",
    "AVI": rb"RIFF....AVI ",
    "MKV": rb"\x1a\x45\xdf\xa3",
}


def picture_format(start: bytes) -> str | None:
    """Return JPEG, PNG, WEBP, BMP, TIFF or HEIF, or None for anything else."""
    return _match(_PICTURES, start)


def video_format(start: bytes) -> str | None:
    """Return MP4 (for MOV too), AVI or MKV (for WebM too), or None for anything else."""
    return _match(_VIDEOS, start)


def _match(signatures: dict[str, bytes], start: bytes) -> str | None:
    return next((name for name, pattern in signatures.items() if re.match(pattern, start, re.DOTALL)), None)
