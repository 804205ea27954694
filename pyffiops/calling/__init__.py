"""The Python half of a call: its plan, its rare cases and the wording of its errors."""
