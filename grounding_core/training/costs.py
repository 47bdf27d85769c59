"""What a traced computation costs, read off its operations without compiling it."""

import math
from collections.abc import Callable

from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params


def count_flops(jaxpr: Jaxpr) -> float:
    """Of its matrix products, over all devices. Kernels and loops of unknown length are left out."""
    return sum(map(_flops, jaxpr.eqns))


def _flops(operation: JaxprEqn) -> float:
    name, settings = operation.primitive.name, operation.params
    if name in ("dot_general", "ragged_dot_general"):
        left, right = (getattr(operand.aval, "shape", ()) for operand in operation.invars[:2])
        ragged = settings.get("ragged_dot_dimension_numbers")
        (_, summed), (_, batch) = ragged.dot_dimension_numbers if ragged else settings["dimension_numbers"]
        # A row meets only its own group's matrix.
        shared = {*summed, *batch, *(ragged.rhs_group_dimensions if ragged else ())}
        return 2.0 * math.prod(left) * math.prod(size for axis, size in enumerate(right) if axis not in shared)
    if name == "while":
        return 0.0
    inner = [count_flops(jaxpr) for jaxpr in _bodies(operation)]
    if name == "cond":
        return max(inner)
    if name == "shard_map":
        return sum(inner) * settings["mesh"].size
    return sum(inner) * (settings["length"] if name == "scan" else 1)


def peak_bytes(jaxpr: Jaxpr, platform: str, counts: Callable[[ShapedArray], bool]) -> int:
    """The most that the values which `counts` accepts take at once, if each is freed after its last use.

    The compiler fuses many of them away and reorders others, so this is an estimate.
    """

    def size(value: Var) -> int:
        array = value.aval
        return array.size * array.dtype.itemsize if isinstance(array, ShapedArray) and counts(array) else 0

    last_use = {value: i for i, op in enumerate(jaxpr.eqns) for value in op.invars if isinstance(value, Var)}
    last_use |= {value: len(jaxpr.eqns) for value in jaxpr.outvars if isinstance(value, Var)}
    live: dict[Var, int] = {}
    peak = 0
    for index, operation in enumerate(jaxpr.eqns):
        inside = max((peak_bytes(body, platform, counts) for body in _bodies(operation, platform)), default=0)
        made = {value: size(value) for value in operation.outvars}
        # A call's results are among its body's values, while a loop's pile up beside them.
        extra = inside + sum(made.values()) if operation.primitive.name == "scan" else max(inside, sum(made.values()))
        peak = max(peak, sum(live.values()) + extra)
        live = {value: taken for value, taken in (live | made).items() if last_use.get(value, 0) > index}
    return peak


def _bodies(operation: JaxprEqn, platform: str | None = None) -> list[Jaxpr]:
    if operation.primitive.name == "pallas_call":
        return []
    bodies = list(jaxprs_in_params(operation.params))
    if platform and (choices := operation.params.get("branches_platforms")):
        return [next(body for body, names in zip(bodies, choices, strict=True) if not names or platform in names)]
    return bodies
