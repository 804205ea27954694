"""Works out what binds each name of a signature, and refuses names that nothing binds."""

from __future__ import annotations

from collections.abc import Iterator

from pyffiops.signature.model import MAX_SLOTS, Expr, Parameter, Signature, SignatureError, Solution


def resolve(signature: Signature) -> Signature:
    """Return the signature with its dtype variables and the relations between its lists."""
    scope = _Scope(signature)
    solutions = tuple(scope.solve(signature.parameters))
    outputs = tuple(map(scope.with_dynamic_axes, signature.outputs))
    for parameter in signature.parameters:
        for axis in parameter.array.axes if parameter.array else ():
            scope.use(axis, parameter)
        if parameter.array and parameter.array.forms:
            scope.use_forms(parameter)
    for condition in signature.conditions:
        scope.use(condition, None)
    for output in outputs:
        scope.use_in_output(output)
    return signature._replace(
        outputs=outputs,
        solutions=solutions,
        occasional=scope.occasional(),
        variables=_variables(signature),
        item_runs=tuple(scope.item_runs.items()),
        same_length=tuple((name, scope.first_list(name)) for name in scope.follows),
    )


def _variables(signature: Signature) -> tuple[str, ...]:
    always_bound: dict[str, bool] = {}
    for parameter in signature.parameters:
        array = parameter.array
        name = (
            array.dtype if array and array.is_generic and not array.derived else parameter.variable
        )
        if name:
            always_bound[name] = always_bound.get(name, False) or not parameter.may_lack_array
    chosen = {p.variable for p in signature.parameters if p.default_variable}
    for each in (*signature.parameters, *signature.outputs):
        array, name = each.array, each.default_variable
        if array and array.is_generic and (array.derived or each in signature.outputs):
            name = array.dtype
        if each.default_variable in chosen:
            reason = f"{name} has a default that is another dtype, so it cannot be one"
            raise SignatureError(reason, signature.text, each.position)
        if name and not always_bound.get(name, False):
            binder = "only an array that may be absent" if name in always_bound else "nothing"
            reason = f"{binder} binds the dtype {name}: add a parameter such as dtype: type[{name}]"
            raise SignatureError(reason, signature.text, each.position)
    if len(always_bound) > MAX_SLOTS:
        raise SignatureError(f"a signature has at most {MAX_SLOTS} dtype variables")
    return tuple(always_bound)


def _inverse(axis: Expr, name: str, size: Expr) -> Expr | None:
    """Return what `name`, which `axis` uses once, must be if `axis` is `size`."""
    if axis.operator == "axis":
        return size
    if axis.operator not in ("+", "-", "*"):
        return None
    is_left = any(leaf.value == name for leaf in axis.operands[0].leaves())
    unknown, known = axis.operands if is_left else axis.operands[::-1]
    if axis.operator == "*":  # any value fits where the other factor is 0
        undone = Expr("//", (size, Expr("max", (known, Expr("const", (), 1)))), None, axis.text)
    elif axis.operator == "+":
        undone = Expr("-", (size, known), None, axis.text)
    else:
        undone = Expr("+", (size, known)) if is_left else Expr("-", (known, size))
    return _inverse(unknown, name, undone._replace(text=axis.text))


Key = tuple[str, str]
"""A name, after `axis` or `run`."""


def _stated(axes: tuple[Expr, ...]) -> set[Key]:
    """Return the names that these axes bind outright."""
    keys = {("run", axis.value) for axis in axes if axis.operator == "run"}
    return keys | {("axis", binder[0]) for axis in axes if (binder := axis.binder())}


class _Scope:
    def __init__(self, signature: Signature) -> None:
        self.text = signature.text
        self.parameters = {p.name: p for p in signature.parameters}
        self.kinds = {
            p.name: p.number or p.kind for p in (*signature.parameters, *signature.outputs)
        }
        self.binders: dict[Key, list[Parameter]] = {}
        """The parameters that bind a name, whichever of their forms they have."""
        self.by_form: dict[str, list[set[Key]]] = {}
        """For each array, what each of its forms binds."""
        self.unions = [p for p in signature.parameters if p.array and p.array.forms]
        self.follows = {p.name: p.name for p in signature.parameters if p.kind == "list[array]"}
        self.chosen_for_items: dict[str, bool] = {}
        for parameter in signature.parameters:
            self._bind(parameter)
        self.item_runs = {
            name: binders[0].name
            for (operator, name), binders in self.binders.items()
            if operator == "run" and all(binder.kind == "list[array]" for binder in binders)
            if not any(p.kind == "array" for p in self._sometimes((operator, name)))
        }

    def _bind(self, parameter: Parameter) -> None:
        keys, kind = set(), self.kinds[parameter.name]
        if kind in ("int", "list[int]"):
            keys.add(("axis" if kind == "int" else "run", parameter.name))
        if parameter.array:
            self.by_form[parameter.name] = forms = list(map(_stated, parameter.array.shapes))
            keys |= set.intersection(*forms)
        for key in sorted(keys):
            self.binders.setdefault(key, []).append(parameter)

    def _sometimes(self, key: Key) -> list[Parameter]:
        """Return the arrays of several forms that bind a name in at least one."""
        return [p for p in self.unions if any(key in form for form in self.by_form[p.name])]

    def occasional(self) -> tuple[str, ...]:
        keys = (key for p in self.unions for form in self.by_form[p.name] for key in form)
        return tuple(sorted({key[1] for key in keys if key not in self.binders}))

    def first_list(self, name: str) -> str:
        while self.follows[name] != name:
            name = self.follows[name]
        return name

    def _join(self, names: list[str]) -> None:
        firsts = {self.first_list(name) for name in names}
        first = next(name for name in self.follows if name in firsts)
        for name in firsts:
            self.follows[name] = first

    def use(self, expression: Expr, owner: Parameter | None) -> None:
        """Check the names in an axis of `owner`, or in a condition."""
        lists = []
        for leaf in expression.walk():
            if leaf.operator == "stride":
                self._check_stride(leaf, owner)
            if leaf.operator not in ("axis", "run"):
                continue
            self._check_bound(leaf)
            if self.unions and owner and owner.name in self.by_form and not self._binders(leaf):
                self._check_bound_by(owner, leaf)
            if leaf.operator == "run" and leaf.value in self.item_runs:
                if owner and owner.kind != "list[array]":
                    reason = f"{leaf.value} varies by list item, so only a list can use it"
                    raise SignatureError(reason, self.text, leaf.position)
                lists.append(self.item_runs[leaf.value])
        if lists:
            self._join([*lists, owner.name] if owner else lists)

    def _check_stride(self, stride: Expr, owner: Parameter | None) -> None:
        array = self.parameters[stride.value].array
        if owner:
            reason = "only `where` can read a stride, since no shape may depend on a layout"
        elif not (array and array.strided):
            reason = f"{stride.value} is always dense. To read its strides, declare it Strided[...]"
        else:
            return
        raise SignatureError(reason, self.text, stride.position)

    def _check_bound_by(self, owner: Parameter, leaf: Expr) -> None:
        """An axis whose name is unbound goes unchecked, which only an absent array may cause."""
        assert owner.array
        key = leaf.operator, leaf.value
        for axes, bound in zip(owner.array.shapes, self.by_form[owner.name], strict=True):
            if key not in bound and any(leaf in axis.leaves() for axis in axes):
                reason = (
                    f"nothing binds {leaf.value} in this form of {owner.name}. Add a parameter "
                    f"such as {leaf.value}: {'int' if leaf.operator == 'axis' else 'list[int]'}"
                )
                raise SignatureError(reason, self.text, leaf.position)

    def use_forms(self, parameter: Parameter) -> None:
        """An input's form is chosen before any array binds a name."""
        for condition, _ in parameter.array.forms if parameter.array else ():
            for leaf in condition.leaves() if condition else ():
                if leaf.value not in self.parameters:
                    reason = (
                        f"the form of an input cannot depend on the axis {leaf.value}. Use "
                        "attributes, ndim(x) or shape(x)[i]"
                    )
                    raise SignatureError(reason, self.text, leaf.position)

    def solve(self, parameters: tuple[Parameter, ...]) -> Iterator[Solution]:
        """Bind each name that is the only unknown in some axis, until none is left."""
        pending = [
            (parameter, form, place, axis)
            for parameter in sorted(parameters, key=lambda parameter: parameter.may_lack_array)
            if parameter.array and parameter.kind == "array"
            for form, axes in enumerate(parameter.array.shapes)
            for place, axis in enumerate(axes)
            if axis.operator in ("+", "-", "*")
        ]
        has_news = bool(pending)
        while has_news:
            has_news = False
            for parameter, form, place, axis in pending:
                forms = self.by_form[parameter.name]
                keys = [(leaf.operator, leaf.value) for leaf in axis.leaves()]
                unknown = [k for k in keys if k not in self.binders and k not in forms[form]]
                if len(unknown) != 1 or unknown[0][0] != "axis":
                    continue
                if inverse := _inverse(axis, name := unknown[0][1], Expr("size")):
                    forms[form].add(unknown[0])
                    if all(unknown[0] in each for each in forms):
                        self.binders[unknown[0]] = [parameter]
                    has_news = True
                    yield name, parameter.name, form, place, inverse

    def with_dynamic_axes(self, output: Parameter) -> Parameter:
        """Mark the axes of a `Dynamic` output that only its kernel can know."""
        if not (output.array and output.array.dynamic):
            return output
        shapes = [
            tuple(self._as_dynamic(output, place, axis) for place, axis in enumerate(axes))
            for axes in output.array.shapes
        ]
        if not output.array.forms:
            return output._replace(array=output.array._replace(axes=shapes[0]))
        from pyffiops.signature import alternatives

        forms = [(old[0], axes) for old, axes in zip(output.array.forms, shapes, strict=True)]
        return output._replace(array=alternatives.with_forms(output.array, output.name, forms))

    def _as_dynamic(self, output: Parameter, place: int, axis: Expr) -> Expr:
        is_free = axis.operator == "axis" and not self._binders(axis)
        if axis.operator != "_" and not (is_free and not self._sometimes(("axis", axis.value))):
            return axis
        name = axis.value or f"{output.name}[{place}]"
        if self.chosen_for_items.setdefault(name, output.is_list) != output.is_list:
            reason = f"each item of a Dynamic list has its own {name}, so only lists can share it"
            raise SignatureError(reason, self.text, axis.position)
        return axis._replace(operator="dynamic", value=name)

    def use_in_output(self, output: Parameter) -> None:
        if output.switch:
            self.use(output.switch, output)
        if output.kind == "list[array]":
            self.follows[output.name] = output.name
        for axis in output.array.axes if output.array else ():
            self.use(axis, output)
            for part in axis.walk(conditional=False) if not output.optional else ():
                if lack := self._lack(part):
                    raise SignatureError(lack, self.text, part.position)
        if self.follows.get(output.name) == output.name:
            first = next((name for name in self.follows if name in self.parameters), None)
            if first:
                self.follows[output.name] = first
            elif output.array and output.array.dynamic:
                del self.follows[output.name]
            else:
                reason = (
                    "a list of outputs has the length of a list of inputs, and there is none. To "
                    "let the kernel choose it, write list[Dynamic[X]]"
                )
                raise SignatureError(reason, self.text, output.position)

    def _lack(self, part: Expr) -> str | None:
        """Return why some calls would not give an output this part of its shape, if so."""
        name = part.value
        if part.operator in ("shape", "float", "item") and self.parameters[name].may_lack_array:
            return f"{name} is {self.parameters[name].annotation}, but an output needs {part.text}"
        if part.operator not in ("axis", "run"):
            return None
        if not (binders := self._binders(part)):
            array = self._sometimes((part.operator, name))[0].name
            return (
                f"only some forms of {array} bind {name}, but an output needs it. Write "
                f"*shape({array}), or X if ndim({array}) == 2 else Y"
            )
        if not all(parameter.may_lack_array for parameter in binders):
            return None
        noun = "array" if binders[0].array and binders[0].name != name else "parameter"
        return f"only an optional {noun} binds {name}, but an output needs it"

    def _binders(self, leaf: Expr) -> list[Parameter]:
        return self.binders.get((leaf.operator, leaf.value), [])

    def _check_bound(self, leaf: Expr) -> None:
        name, is_run = leaf.value, leaf.operator == "run"
        wanted, other = ("list[int]", ("axis", name)) if is_run else ("int", ("run", name))
        if self.kinds.get(name, wanted) != wanted:
            reason = f"{name} is declared as {self.kinds[name]}, but {wanted} is needed here"
            reason += f". Write (1 if {name} else 0)" * (self.kinds[name] == "bool")
            if self.kinds[name] == "array" and name in self.parameters:
                reason += (
                    f". Its sizes are shape({name}). A size that depends on its elements needs a "
                    "Dynamic output, or an int parameter"
                )
        elif other in self.binders or (self.unions and self._sometimes(other)):
            reason = f"{name} is used both as one axis and as variadic axes"
        elif not (self._binders(leaf) or self._sometimes((leaf.operator, name))):
            spelling = f"*{name}" if is_run else f"{name} or a multiple of it"
            reason = f"nothing binds {name}: no input has {spelling} as an axis"
        else:
            return
        raise SignatureError(reason, self.text, leaf.position)
