"""Builds plugins as extension modules, under setuptools."""
