"""The protocol that every kind of data follows, and what kinds share."""
