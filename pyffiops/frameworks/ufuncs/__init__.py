"""Elementwise ops on arrays that define `__array_ufunc__`, such as xarray's and pandas'."""
