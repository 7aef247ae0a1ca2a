"""Turning expressions on arrays of lanes into loops over their rows.

Such an array takes 16 times the memory of the function's own, and one for each operation would make the lanes slower
than the function itself. So all the operations that lead only to one result become one loop, and `((y - X @ x) **
2).sum()` makes no array at all. The function is in SSA form and writes into no array, so an operation may safely be
delayed.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import compiler_machinery, ir, types

from samplers._numba.jit import inline
from samplers._numba.lanes import full
from samplers._numba.vectorising.arrays import ELEMENTWISE, PRODUCTS, REDUCTIONS, WideArray, empty_vector, has_axes
from samplers._numba.vectorising.numbers import NUMBER, OPTIONS

_LIKE = np.empty(0)
_TOGETHER = 4  # rows of a matrix product that share each load of the lanes


class _Operation(NamedTuple):
    function: Any
    operands: list[ir.Var]
    statement: ir.Assign


@inline
def _four_rows(matrix: np.ndarray, vector: Any, first: int) -> tuple[Any, ...]:
    """Of matrix @ vector. Past the end, the last row is done again."""
    last = len(matrix) - 1
    rows = (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )
    one = two = three = four = full(_LIKE, 0.0)
    for j in range(len(vector)):
        one += matrix[rows[0], j] * vector[j]
        two += matrix[rows[1], j] * vector[j]
        three += matrix[rows[2], j] * vector[j]
        four += matrix[rows[3], j] * vector[j]
    return one, two, three, four


_LOOP = """
def loop({arguments}):
    count = {count}
    if {lengths_differ}:  # where NumPy would broadcast, this withdraws the lanes
        raise ValueError("the lengths differ")
    result = {start}
    for first in range(0, count, {together}):
        {products}
        for k in range(min({together}, count - first)):
            i = np.uint64(first + k)
            {steps}
    return {end}
"""


class _Loop:
    """The source of one loop, for operations in their order. The last gives its result."""

    def __init__(self, operations: list[_Operation], typemap: Any) -> None:
        self.inputs: dict[str, ir.Var] = {}
        self._typemap = typemap
        self._items: dict[str, str] = {}  # the source of each operation's result in row i
        self._lengths: list[str] = []
        self._mismatches: list[str] = []
        self._products: list[str] = []
        self._steps: list[str] = []
        self._globals = {"np": np, "math": math, "__name__": __name__}
        self._globals |= {"empty_vector": empty_vector, "four_rows": _four_rows, "full": full, "LIKE": _LIKE}
        for operation in operations:
            self._add(operation)
        self._last = operations[-1]

    def function(self) -> Any:
        target = self._last.statement.target.name
        is_array = isinstance(self._typemap[target], WideArray)
        item = self._items[target]
        ends = {np.mean: "result / count", np.linalg.norm: "math.sqrt(result)"}
        source = _LOOP.format(
            arguments=", ".join(f"input{k}" for k in range(len(self.inputs))),
            count=self._lengths[0],
            lengths_differ=" or ".join([*self._mismatches, *(f"{length} != count" for length in self._lengths)]),
            start="empty_vector(count)" if is_array else "full(LIKE, 0.0)",
            together=_TOGETHER,
            products="; ".join(self._products) or "pass",
            steps="; ".join([*self._steps, f"result[i] = {item}" if is_array else f"result += {item}"]),
            end=ends.get(self._last.function, "result"),
        )
        exec(source, self._globals)
        return numba.njit(**OPTIONS)(self._globals["loop"])

    def _add(self, operation: _Operation) -> None:
        function, operands, statement = operation
        name = f"value{len(self._items)}"
        if _is_matrix_product(operation, self._typemap):
            left, right = map(self._input, operands)
            matrix, vector = (left, right) if has_axes(self._typemap[operands[0].name], 2) else (f"{right}.T", left)
            self._lengths.append(f"len({matrix})")
            self._mismatches.append(f"{matrix}.shape[1] != len({vector})")
            self._products.append(f"{name}_rows = four_rows({matrix}, {vector}, first)")
            value = f"{name}_rows[k]"
        elif function in ELEMENTWISE:
            self._globals[f"{name}_function"] = function
            value = f"{name}_function({', '.join(map(self._item, operands))})"
        else:  # a term of a sum
            value = " * ".join(map(self._item, operands * 2 if function is np.linalg.norm else operands))
        self._steps.append(f"{name} = {value}")
        self._items[statement.target.name] = name

    def _input(self, variable: ir.Var) -> str:
        self.inputs.setdefault(variable.name, variable)
        return f"input{list(self.inputs).index(variable.name)}"

    def _item(self, variable: ir.Var) -> str:
        if variable.name in self._items:
            return self._items[variable.name]
        if not has_axes(self._typemap[variable.name], 1):
            return self._input(variable)
        self._lengths.append(f"len({self._input(variable)})")
        return f"{self._input(variable)}[i]"


def _is_matrix_product(operation: _Operation, typemap: Any) -> bool:
    return operation.function in PRODUCTS and any(has_axes(typemap[one.name], 2) for one in operation.operands)


def _operation(statement: Any, state: Any) -> _Operation | None:
    """What the statement does, if it computes with an array of lanes or makes one."""
    step = getattr(statement, "value", None)
    typemap = state.typemap
    if not isinstance(statement, ir.Assign) or not isinstance(step, ir.Expr):
        return None
    if step.op in ("binop", "unary"):
        function = step.fn
        operands = [step.lhs, step.rhs] if step.op == "binop" else [step.value]
    elif step.op == "call" and isinstance(callee := typemap[step.func.name], types.BoundFunction):
        if not isinstance(callee.this, WideArray):
            return None
        method = state.func_ir.get_definition(step.func)
        function = getattr(np, method.attr)
        operands = [method.value]
    elif step.op == "call" and isinstance(callee, types.Function):
        function = callee.typing_key
        operands = list(step.args)
    else:
        return None
    is_wide = any(isinstance(typemap[one.name], WideArray) for one in (*operands, statement.target))
    is_known = function in ELEMENTWISE or function in PRODUCTS or function in REDUCTIONS
    return _Operation(function, operands, statement) if is_wide and is_known else None


def _is_method_of_lanes(statement: Any, typemap: Any) -> bool:
    kind = typemap[statement.target.name] if isinstance(statement, ir.Assign) else None
    return isinstance(kind, types.BoundFunction) and isinstance(kind.this, WideArray)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class FuseLoops(compiler_machinery.FunctionPass):
    _name = "fuse_loops_in_lanes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        typemap = state.typemap
        blocks = state.func_ir.blocks.values()
        operations = {}
        users = defaultdict(list)
        for block in blocks:
            block.body = [statement for statement in block.body if not _is_method_of_lanes(statement, typemap)]
            for statement in block.body:
                operation = operations[id(statement)] = _operation(statement, state)
                for variable in operation.operands if operation else statement.list_vars():
                    if variable is not getattr(statement, "target", None):
                        users[variable.name].append(id(statement))
        for block in blocks:
            loops = _grouped([operations[id(statement)] for statement in block.body], users, typemap)
            body = []
            for statement in block.body:
                if id(statement) in loops:
                    body += _call_of_loop(_Loop(loops[id(statement)], typemap), statement, state)
                elif operations[id(statement)] is None:
                    body.append(statement)
            block.body = body
        return True


def _grouped(operations: list[_Operation | None], users: Any, typemap: Any) -> dict[int, list[_Operation]]:
    """The loops of one block, by the id of their last statement.

    An array that only one loop reads row by row joins it.
    """
    loops: dict[int, list[_Operation]] = {}
    loop_of_reader: dict[int, int] = {}
    for operation in reversed(list(filter(None, operations))):
        own = id(operation.statement)
        target = operation.statement.target.name
        readers = {loop_of_reader.get(user) for user in users[target]}
        joined = readers.pop() if len(readers) == 1 and typemap[target] != NUMBER else None
        loops.setdefault(joined or own, []).insert(0, operation)
        if not _is_matrix_product(operation, typemap):  # which reads the whole of its vector for each row
            loop_of_reader[own] = joined or own
    return loops


def _call_of_loop(loop: _Loop, statement: ir.Assign, state: Any) -> list[ir.Assign]:
    function = loop.function()
    inputs = list(loop.inputs.values())
    place = statement.loc
    callee = statement.target.scope.make_temp(place)
    kind = state.typemap[callee.name] = numba.typeof(function)
    call = ir.Expr.call(callee, inputs, (), place)
    argument_types = tuple(types.unliteral(state.typemap[one.name]) for one in inputs)
    state.calltypes[call] = kind.get_call_type(state.typingctx, argument_types, {})
    return [ir.Assign(ir.Global("loop", function, place), callee, place), ir.Assign(call, statement.target, place)]
