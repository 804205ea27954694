"""Finds compilers and GPU toolkits, and asks them what they support."""
