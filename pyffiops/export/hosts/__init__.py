"""The kinds of program that use an exported library. Each is a folder here: see `parts.Host`."""

HOSTS = {
    "C": "c",
    "libtorch": "libtorch",
    "onnxruntime": "onnxruntime",
}
"""Each host's title, and its folder."""
