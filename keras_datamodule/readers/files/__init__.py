"""Finding, opening, unpacking and decoding files."""
