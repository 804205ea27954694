"""Ops on Dask arrays: lazily, and on each chunk where the op allows that."""
