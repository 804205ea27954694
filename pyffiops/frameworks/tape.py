"""One differentiable call on a framework's tape: what it saves, and how it runs backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, saving
from pyffiops.frameworks.arguments import Place, Values, arrays, map_arrays


class RecordedCall:
    """Once `record` has run it holds no tensor, so the framework decides how long they live.

    `call` runs any op on the framework's tensors, and returns its outputs.
    """

    def __init__(
        self,
        op: Op,
        gradient: gradients.Derivative,
        values: Values,
        places: list[Place],
        call: Callable[[Op, Values], Values],
    ) -> None:
        self.op, self.gradient, self.places, self.call = op, gradient, places, call
        self.values = values
        """The arguments. Then what the gradient op takes, with an index for each saved tensor."""
        self.outputs: Values = {}
        """The index of each among the results."""
        saves_objects = any(slot.class_name for slot in gradient.saved)
        self.versions = saving.object_versions(op, gradient, values) if saves_objects else {}

    def record(
        self, outputs: Values, stand_in: Callable[[Any], Callable[[], Any]] | None = None
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the outputs as one list, the tensors to save, and the outputs with no gradient.

        For a tensor of which only the shape is needed, `stand_in` gives what later makes another.
        """
        results: list[Any] = []
        saved: list[Any] = []

        def add_result(tensor: Any) -> int:
            results.append(tensor)
            return len(results) - 1

        def save(tensor: Any) -> int:
            saved.append(tensor)
            return len(saved) - 1

        self.outputs = map_arrays(self.op.description.signature.outputs, outputs, add_result)
        known, self.values = {**self.values, **outputs}, {}
        for slot in self.gradient.saved:
            keep = stand_in if stand_in and slot.name in self.gradient.shapes else save
            self.values |= map_arrays([slot], known, keep)
        constants = self.gradient.constants
        return results, saved, [it for _, it in arrays(constants, outputs)] if constants else []

    def named(self, results: Sequence[Any]) -> Values:
        return map_arrays(self.op.description.signature.outputs, self.outputs, results.__getitem__)

    def backward(
        self,
        saved: Sequence[Any],
        cotangent: Callable[[int], Any],
        needed: Sequence[bool],
        *,
        is_last: bool = False,
    ) -> list[Any]:
        """Return the gradient of each input, or None. `cotangent` gives that of each result.

        If this derivative `is_last`, those that nothing needs may be left out.
        """
        gradient = self.gradient
        kept = map_arrays(
            gradient.saved, self.values, lambda it: it() if callable(it) else saved[it]
        )
        arguments = gradient.arguments(kept, map_arrays(gradient.outputs, self.outputs, cotangent))
        places = [
            place if is_needed and place.name in gradient.inputs else None
            for place, is_needed in zip(self.places, needed, strict=True)
        ]
        if is_last and (out := gradient.out_for({place.name for place in places if place})):
            arguments["out"] = out
        if self.versions:
            with saving.objects_unchanged(self.op, gradient, kept, self.versions):
                results = self.call(gradient.op, arguments)
        else:
            results = self.call(gradient.op, arguments)
        found = gradient.named(results)
        return [place and place.get(found) for place in places]
