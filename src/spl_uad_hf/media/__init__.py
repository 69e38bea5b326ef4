"""The one path from a file to the pixels of a face."""
