"""What an operator does at each of the dispatcher's keys."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import (
    RequiresGrad,
    autograd,
    dtensor_type,
    exports_onnx,
    fakes,
    has_dtensor,
    private,
    schema,
    stored,
    watching,
)
from pyffiops.signature import Parameter

_DEFAULT_KEYS = private.key_set("BackendSelect", "ADInplaceOrView")


class DispatchKernel(Op):
    """A copy of an op that the dispatcher calls directly, with no Python frame in between.

    An op already knows whether it can run on its tensors' memory. Where it cannot, it asks for
    torch, and the request comes to `otherwise` rather than going round the dispatcher again.
    At the Autograd key, `recorded` is the op itself.
    """

    def __init__(
        self, op: Op, otherwise: Callable[[str, Values], Any], recorded: Op | None = None
    ) -> None:
        super().__init__(op.library, op.description, op._code)
        self.otherwise, self.recorded = otherwise, recorded
        watching.copies.add(self)


def _refuse(reason: str, values: Values) -> Any:
    raise TypeError(f"{reason}, and has no rule for this operator. Pass a plain tensor.")


class Kernels:
    """One operator. `dispatch` calls that of any other op."""

    def __init__(self, op: Op, overload: Any, dispatch: autograd.Dispatch) -> None:
        self.op, self.signature, self.overload = op, op.description.signature, overload
        self._dispatch, self._final = dispatch, DispatchKernel(op, _refuse)
        self._is_random = "random" in op.description.traits
        self._writes = any(map(arguments.is_mutable, self.signature.parameters))
        # Recomputed, a call would draw anew, or find its `Mut` arrays as it left them.
        self._must_save = self._is_random or bool(self._writes and self.signature.outputs)
        self._is_ordered = self._knows_dtensors = False
        self._tensor_floats: list[Parameter] = []
        self._has_scalars = any(not output.array for output in self.signature.outputs)
        # torch can write in place only for an operator that returns tensors of known sizes.
        self._is_regular = not any(
            it.optional or it.is_list or (it.array and it.array.dynamic)
            for it in self.signature.outputs
        )
        self._arrays = {
            key
            for index, p in enumerate(self.signature.parameters)
            if p.array and not p.number
            for key in (index, schema.identifier(p.name))
        }

    def call(self, values: Values) -> Values:
        """Call the operator, and return its outputs."""
        args, kwargs = schema.spell(self.op, values)
        return arguments.from_result(self.op, self.overload(*args, **kwargs))

    def register(self, library: Any, name: str, *, tensor_floats: bool) -> None:
        if tensor_floats:
            self._tensor_floats = schema.floats(self.signature)
        library.impl(name, self._entry(self._backend), "CompositeExplicitAutograd")
        library.impl(name, self._entry(self._autograd, self.op), "Autograd")
        for key in private.AUTOCAST_KEYS if self.op.description.autocast else ():
            library.impl(name, self._autocast, key)
        vmap_key = "FuncTorchVmapMode" if self._is_random else "FuncTorchBatched"
        library.impl(name, self._under_vmap, vmap_key)
        library.impl(name, self._under_vectorized_autograd, "Batched")
        torch.library.register_fake(self.overload, self._fake, lib=library)
        self._library = library
        self._meet_dtensors()
        if self._must_save:
            from pyffiops.frameworks.torch import randomness

            randomness.always_save(library, self.overload)
        if self._is_random or self._writes:
            torch.library.register_torch_dispatch(
                self.overload, private.FunctionalTensorMode, self._functionalize, lib=library
            )

    def register_functional(self, library: Any, name: str, overload: Any) -> None:
        """Give an op with `Mut` arrays a twin that works on copies, for a compiler's use."""
        self._functional = overload
        library.impl(name, self._on_copies(self._backend), "CompositeExplicitAutograd")
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        fake = self._on_copies(lambda _, values: self._fake_result(values))
        torch.library.register_fake(overload, fake, lib=library)

    def _entry(
        self, kernel: Callable[[str, Values], Any], recorded: Op | None = None
    ) -> Callable[..., Any]:
        """Return what the dispatcher calls: the op itself, wherever it can read the arguments."""
        parameters = self.signature.parameters
        first = parameters[0] if parameters else None
        # The op must meet a tensor before any symbolic integer, and every argument as it names it.
        if (
            (first and first.kind == "array" and not first.optional)
            and not (schema.is_factory(self.signature) or schema.takes_absent(self.signature))
            and not (schema.encodes_arguments(self.signature) or self._has_scalars)
            and not any(schema.has_none_for_default(p) and not p.keyword_only for p in parameters)
            and all(schema.identifier(p.name) == p.name for p in parameters)
            and not self._tensor_floats
        ):
            return DispatchKernel(self.op, kernel, recorded)
        return lambda *args, **kwargs: kernel("", schema.read(self.op, args, kwargs))

    def _autocast(self, /, *args: Any, **kwargs: Any) -> Any:
        from pyffiops.frameworks.torch import autocast

        values = autocast.cast(self.op, schema.read(self.op, args, kwargs))
        with autocast.turned_off():
            return schema.as_result(self.call(values))

    def _autograd(self, reason: str, values: Values) -> Any:
        if has_dtensor(values.values()):
            return self._on_dtensors(values)
        route = None if isinstance(reason, RequiresGrad) else self._redispatch
        return schema.as_result(autograd.run(self.op, values, route))

    def _meet_dtensors(self) -> None:
        """Take the calls on DTensors that skip the Autograd key, as those in inference mode do."""

        @torch.no_grad()
        def rule(kind: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return self._on_dtensors(schema.read(self.op, args, kwargs))

        if not self._knows_dtensors and (kind := dtensor_type()):
            self._knows_dtensors = True
            torch.library.register_torch_dispatch(self.overload, kind, rule, lib=self._library)

    def _on_dtensors(self, values: Values) -> Any:
        from pyffiops.frameworks.torch import dtensors

        self._meet_dtensors()
        return schema.as_result(dtensors.call(self.op, values, self.call))

    def _redispatch(self, op: Op, values: Values) -> Values:
        return self.call(values) if op is self.op else self._dispatch(op, values)

    def _backend(self, reason: str, values: Values) -> Any:
        """Run the kernel. Autograd, modes and transforms have all had their turn."""
        device = values.pop("device", None)
        with private.force_keys(_DEFAULT_KEYS, private.excluded_keys()):
            for p in self._tensor_floats:
                values[p.name] = schema.map_held(p, values[p.name], torch.Tensor.item)
            if device is not None and torch.device(device).type == "meta":
                return self._fake_result({**values, "device": device})
            if device is not None or not any(schema.placed(self.op, values)):
                values["like"] = torch.empty(0, device=device or fakes.device_of(self.op, values))
            with torch.no_grad():
                result = self._final(**values)
            if not self._has_scalars:
                return result
            from pyffiops.frameworks.torch import outputs

            return schema.as_result(outputs.scalars_as_tensors(self.op, result))

    def _fake(self, /, *args: Any, **kwargs: Any) -> Any:
        values = schema.read(self.op, args, kwargs)
        if node := private.dynamo_node():  # only a fake kernel sees every call in its graph
            library = self.op.library
            build = stored.digest(library) if library.__image__.module else ""
            fakes.note_call(node, build, self._arrays)
        if self._writes:
            self._note_writes(arguments.mutated(self.op, values))
        if any(output.kind == "float" for output in self.signature.outputs):
            from pyffiops.frameworks.torch import precision

            precision.keep_floats()
        return self._fake_result(values)

    def _note_writes(self, written: dict[str, torch.Tensor]) -> None:
        from pyffiops.frameworks.torch import aliasing, overlap

        overlap.require_disjoint(self.op.full_name, " ".join(written), [*written.values()])
        if not self._is_ordered:  # or inductor reads some old values too late
            self._is_ordered = private.order_reads_first(self.overload, self._written)
        if written and private.dynamo_node():
            aliasing.watch_inputs(self.op.full_name, written)

    def _written(self, args: Any, kwargs: Any) -> list[Any]:
        parameters = self.signature.parameters
        given = [*args, *(kwargs.get(schema.identifier(p.name)) for p in parameters[len(args) :])]
        written = [it for p, it in zip(parameters, given, strict=True) if arguments.is_mutable(p)]
        return [it for it in private.pytree.tree_leaves(written) if it is not None]

    def _fake_result(self, values: Values) -> Any:
        if exports_onnx():
            from pyffiops.frameworks.torch import onnx

            onnx.expect(self.op, self.overload, self._functional if self._writes else None)
        if torch.compiler.is_exporting():
            from pyffiops.frameworks.torch import constants

            constants.fix_sizes_behind(values)
        if private.compiles_ahead_of_time():
            from pyffiops.frameworks.torch import constants

            constants.refuse_empty_lists(self.op, values)
        return schema.as_result(fakes.outputs(self.op, values))

    def _under_vmap(self, /, *args: Any, **kwargs: Any) -> Any:
        from pyffiops.frameworks.torch.batching import under_vmap

        return schema.as_result(under_vmap(self.op, schema.read(self.op, args, kwargs), self.call))

    def _under_vectorized_autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        from pyffiops.frameworks.torch.batching import under_vectorized_autograd as rule

        return schema.as_result(rule(self.op, schema.read(self.op, args, kwargs), self.call))

    def _on_copies(self, kernel: Callable[[str, Values], Any]) -> Callable[..., Any]:
        def copy(tensor: torch.Tensor, *, fortran: bool) -> torch.Tensor:
            axes = list(range(tensor.ndim))[:: -1 if fortran else 1]
            options: Any = {"dtype": tensor.dtype, "device": tensor.device}
            return torch.empty_permuted(tensor.shape, axes, **options).copy_(tensor)

        def run(*args: Any, **kwargs: Any) -> Any:
            values = schema.read(self.op, args, kwargs)
            for p in self.signature.parameters:
                if p.array and p.array.mutable:
                    change = functools.partial(copy, fortran=p.array.fortran)
                    values |= arguments.map_arrays([p], values, change)
            copies = list(arguments.mutated(self.op, values).values())
            results = arguments.from_result(self.op, kernel("", values))
            return (*results.values(), copies) if results else copies

        return run

    def _functionalize(self, mode: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Let torch write in place where it does so rightly. It would merge two random calls."""
        from pyffiops.frameworks.torch import aliasing, overlap, randomness

        values = schema.read(self.op, args, kwargs)
        written = arguments.mutated(self.op, values)
        torch.autograd.graph.increment_version(written.values())  # or autograd would not notice
        if self._must_save:
            randomness.mark_saved()
        randomness.leave_room_to_save(is_stateful=bool(written and self.signature.outputs))
        is_simple = self._is_regular and not self._is_random
        if not self._writes or (is_simple and aliasing.can_write_in_place(written)):
            return mode.__torch_dispatch__(overload, types, args, kwargs)
        with mode:
            overlap.check_views(self.op.full_name, written)
            results = self._functional(*args, **kwargs)
            *returned, copies = results if self.signature.outputs else [results]
            for tensor, copy in zip(written.values(), copies, strict=True):
                tensor.copy_(copy)
        return schema.as_result(dict(enumerate(returned)))  # type: ignore[arg-type]
