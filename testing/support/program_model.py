"""An interpreter of scalar kernels, with the meaning that they have as CUDA C.

It reads the TIR that TileLang hands to every backend, and shares no code with the compiler. The program as written
would not do as a reference, because TileLang's simplifier assumes that nothing wraps and that there are no NaNs.
"""

import contextlib
import functools
import math
import operator

import numpy as np
from support.operations import FLOATS, numpy_type
from tilelang import tvm


class Undefined(Exception):
    """C gives the program no meaning for this thread's inputs."""


@functools.cache
def limits(dtype):
    bits = int(dtype.rpartition("t")[2])
    return (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _convert(value, dtype):
    if dtype == "bool":
        return bool(value)
    if dtype in FLOATS:  # as in torch, the 16-bit types round through float32
        exact = np.array(value, np.float64 if isinstance(value, float) else np.int64 if value < 0 else np.uint64)
        return float((exact if dtype == "float64" else exact.astype(np.float32)).astype(numpy_type(dtype)))
    low, high = limits(dtype)
    if isinstance(value, float) and not low - 1 < value < high + 1:
        raise Undefined
    return (int(value) - low) % (high - low + 1) + low


def _promoted(dtype):
    """Narrow integers are computed as an int, and wrap only when they are stored, bound or cast."""
    return dtype if dtype in (*FLOATS, "bool") or dtype[-2:] in ("32", "64") else "int32"


def _divide(a, b):
    if isinstance(a, float):
        return float(np.float64(a) / b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _extremum(function):
    """A NaN gives way to a number."""
    return lambda *pair: function([x for x in pair if x == x] or pair, key=lambda x: (x, math.copysign(1, x)))


_OPERATIONS = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "EQ", "NE", "LT", "LE", "GT", "GE")},
    "Div": _divide,
    "Mod": lambda a, b: a - b * _divide(a, b),
    "Min": _extremum(min),
    "Max": _extremum(max),
    **{f"tirx.bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    "tirx.bitwise_not": operator.invert,
    "tirx.shift_left": operator.lshift,
    "tirx.shift_right": operator.rshift,
    **dict.fromkeys(("fabs", "fabsf", "__habs"), abs),
    **dict.fromkeys(("own.as_written", "own.named", "own.wrapped"), lambda value: value),
    "//": operator.floordiv,
    "%": operator.mod,
    "tirx.large_uint_imm": lambda low, high: high << 32 | low,
}
_JUMPS = {
    **dict.fromkeys(("tl.loop_break", "tirx.break_loop"), "break"),
    "tirx.continue_loop": "continue",
    "tirx.thread_return": "return",
}


def _operation(name, dtype, *operands):
    function, promoted = _OPERATIONS[name], _promoted(dtype)
    may_overflow = promoted[0] == "i" and name != "tirx.shift_left"

    def evaluate(state):
        exact = function(*[operand(state) for operand in operands])
        result = _convert(exact, promoted)
        if may_overflow and result != exact:
            raise Undefined
        return result

    return evaluate


def _key(var):
    return var.__chandle__()


def _expression(node):
    """A function of the thread's state."""
    kind, dtype = type(node).__name__, str(node.dtype)
    match kind:
        case "IntImm" | "FloatImm":
            constant = _convert(node.value, dtype)
            return lambda _: constant
        case "Var":
            return operator.itemgetter(_key(node))
        case "BufferLoad":
            buffer, index = _key(node.buffer.data), _expression(node.indices[0])
            number = float if dtype in FLOATS else int
            return lambda state: number(state[buffer][index(state)])
        case "Cast":
            value = _expression(node.value)
            return lambda state: _convert(value(state), dtype)
        case "Let":
            bind, body = _binding(node), _expression(node.body)
            return lambda state: bind(state) or body(state)
        case "Not":
            value = _expression(node.a)
            return lambda state: not value(state)
        case "And" | "Or":
            a, b = _expression(node.a), _expression(node.b)
            return lambda state: (a(state) and b(state)) if kind == "And" else (a(state) or b(state))
        case "Select":
            return _choice(*map(_expression, (node.condition, node.true_value, node.false_value)))
        case "Call" if node.op.name == "tirx.if_then_else":
            chosen = _choice(*map(_expression, node.args))
            return lambda state: _convert(chosen(state), dtype)
        case "Call" if node.op.name == "tirx.call_pure_extern":
            return _operation(node.args[0].value, dtype, *map(_expression, node.args[1:]))
        case "Call":
            return _operation(node.op.name, dtype, *map(_expression, node.args))
    return _operation(kind, dtype, _expression(node.a), _expression(node.b))


def _choice(condition, then, otherwise):
    return lambda state: then(state) if condition(state) else otherwise(state)


def _binding(node):
    name, dtype, value = _key(node.var), str(node.var.dtype), _expression(node.value)
    return lambda state: state.update({name: _convert(value(state), dtype)})


def _store(node):
    buffer, dtype = _key(node.buffer.data), str(node.buffer.dtype)
    index, value = _expression(node.indices[0]), _expression(node.value)

    def store(state):
        at, number, array = index(state), _convert(value(state), dtype), state[buffer]
        if dtype.endswith("int4"):
            shift, array = at % 2 * 4, array.view(np.uint8)
            at, number = at // 2, int(array[at // 2]) & ~(15 << shift) | (number & 15) << shift
        array[at] = number

    return store


def _loop(turns, body):
    def run(state):
        for _ in turns(state):
            if (jump := body(state)) in ("break", "return"):
                return None if jump == "break" else jump

    return run


def _statement(node):
    """A function of the thread's state, which gives the jump that ended it, if any."""
    match type(node).__name__:
        case "NoneType" | "DeclBuffer":
            return lambda _: None
        case "SeqStmt":
            statements = [_statement(child) for child in node.seq]
            return lambda state: next(filter(None, (statement(state) for statement in statements)), None)
        case "AttrStmt" if node.attr_key == "thread_extent":
            name, tag, body = _key(node.node.var), str(node.node.thread_tag), _statement(node.body)
            return lambda state: state.update({name: state.get(tag, 0)}) or body(state)
        case "AttrStmt":
            return _statement(node.body)
        case "AllocBuffer":
            name = _key(node.buffer.data)
            return lambda state: state.update({name: [0]})
        case "Bind":
            return _binding(node)
        case "BufferStore":
            return _store(node)
        case "IfThenElse":
            return _choice(_expression(node.condition), _statement(node.then_case), _statement(node.else_case))
        case "While":
            condition = _expression(node.condition)
            return _loop(lambda state: iter(lambda: bool(condition(state)), False), _statement(node.body))
        case "For":
            name, first, extent = _key(node.loop_var), _expression(node.min), _expression(node.extent)
            step = 1 if node.step is None else int(node.step)

            def turns(state):
                index = first(state)
                while index < first(state) + extent(state):  # C reads the bound again on every turn
                    state[name], index = index, index + step
                    yield

            return _loop(turns, _statement(node.body))
    jump = None if isinstance(node.value, tvm.tirx.IntImm) else _JUMPS[node.value.op.name]
    return lambda _: jump


def interpret(lowered, *arguments):
    """Run a one-dimensional launch on numpy arrays. Gives, by block and thread, whether the results are defined."""
    (kernel,) = lowered.device.functions.values()
    given = dict(zip((lowered.func.buffer_map[p].data.name for p in lowered.func.params), arguments, strict=True))
    memory = {_key(parameter): given[parameter.name].reshape(-1) for parameter in kernel.params}
    run, extents = _statement(kernel.body), kernel.attrs["thread_extent"]
    is_defined = np.zeros((int(extents["blockIdx.x"]), int(extents["threadIdx.x"])), bool)
    for block, thread in np.ndindex(is_defined.shape):
        with contextlib.suppress(Undefined), np.errstate(all="ignore"):
            run({**memory, "blockIdx.x": block, "threadIdx.x": thread})
            is_defined[block, thread] = True
    return is_defined
