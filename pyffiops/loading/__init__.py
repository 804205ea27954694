"""Finding, checking, reading and opening plugins."""
