"""The kinds of program that an exported library serves. Each is a folder here: see `parts.Host`."""

HOSTS = {
    "C": "c",
    "libtorch": "libtorch",
    "onnxruntime": "onnxruntime",
}
"""Each host's title, and its folder."""
