"""An interpreter of plain tile programs. It shares no code with the passes that rewrite them.

Outside a tensor a load gives zero and a store is dropped, as in TileLang. Outside a tile either is an error, and a tile
starts as NaNs. The turns of a parallel loop run together, as the lanes of numpy arrays.
"""

import itertools

import numpy as np

_OPERATORS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "And": np.logical_and,
    "Or": np.logical_or,
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_CALLS = {"tirx.fabs": np.abs, "tirx.if_then_else": np.where, "own.named": np.asarray, "own.wrapped": np.asarray}


def run(func, *arguments):
    """On numbers and numpy arrays, which it changes."""
    model, values = _Model(), {}
    for param, argument in zip(func.params, arguments, strict=True):
        if (buffer := func.buffer_map.get(param)) is None:
            values[_key(param)] = argument
            continue
        model.memory[_key(buffer.data)] = argument
        values |= {_key(size): given for size, given in zip(buffer.shape, argument.shape, strict=True)}
    with np.errstate(invalid="ignore"):
        model.run(func.body, values)


def _key(node):
    return node.__chandle__()


def _lanes(values, chosen):
    return {key: value[chosen] if np.ndim(value) else value for key, value in values.items()}


class _Model:
    def __init__(self):
        self.memory = {}

    def run(self, node, values):
        match type(node).__name__:
            case "SeqStmt":
                for inner in node.seq:
                    self.run(inner, values)
            case "SBlockRealize":
                for tile in node.block.alloc_buffers:
                    filler = np.nan if "float" in str(tile.dtype) else -99
                    self.memory[_key(tile.data)] = np.full([*map(int, tile.shape)], filler, str(tile.dtype))
                self.run(node.block.body, values)
            case "AttrStmt":
                self.run(node.body, values)
            case "Bind":  # A plain kernel does not ask which thread it is.
                is_thread = getattr(getattr(node.value, "op", None), "name", "") == "tl.launch_thread_idx"
                values[_key(node.var)] = None if is_thread else self.value(node.value, values)
            case "IfThenElse":
                holds = self.value(node.condition, values)
                self._where(holds, node.then_case, values)
                self._where(np.logical_not(holds), node.else_case, values)
            case "For":
                self._loop(node, values)
            case "BufferStore":
                indices = [self.value(index, values) for index in node.indices]
                self._store(node.buffer, indices, self.value(node.value, values))
            case "Evaluate":
                self._tile_op(node.value, values)
            case kind:
                assert node is None, kind

    def value(self, node, values):
        match kind := type(node).__name__:
            case "IntImm" | "FloatImm":
                return np.dtype(str(node.dtype)).type(node.value)
            case "Var" | "SizeVar":
                return values[_key(node)]
            case "Cast":
                return np.asarray(self.value(node.value, values)).astype(str(node.dtype))
            case "Not":
                return np.logical_not(self.value(node.a, values))
            case "BufferLoad":
                return self._load(node.buffer, [self.value(index, values) for index in node.indices])
            case "Call":
                return _CALLS[node.op.name](*(self.value(argument, values) for argument in node.args))
        a, b = self.value(node.a, values), self.value(node.b, values)
        assert not kind.startswith("Floor") or np.all(b != 0), "an integer is divided by zero"
        return _OPERATORS[kind](a, b)

    def _where(self, holds, node, values):
        if np.any(holds):
            self.run(node, _lanes(values, holds) if np.ndim(holds) else values)

    def _loop(self, loop, values):
        key, start, extent = _key(loop.loop_var), self.value(loop.min, values), self.value(loop.extent, values)
        if loop.thread_binding is not None and loop.thread_binding.thread_tag.startswith("threadIdx"):
            self.run(loop.body, values)
        elif int(loop.kind) == 1:
            count = max(map(np.size, values.values()))
            spread = _lanes(values, np.repeat(np.arange(count), extent))
            self.run(loop.body, {**spread, key: np.tile(np.arange(extent), count) + start})
        else:
            for turn in range(np.max(extent)):
                self._where(turn < extent, loop.body, {**values, key: start + turn})

    def _place(self, buffer, indices):
        array, indices = self.memory[_key(buffer.data)], np.broadcast_arrays(*indices)
        inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, array.shape, strict=True)], 0)
        assert buffer.scope() == "global" or inside.all(), f"an access is outside `{buffer.name}`"
        return array, tuple(index[inside] for index in indices), inside

    def _load(self, buffer, indices):
        array, place, inside = self._place(buffer, indices)
        result = np.zeros(inside.shape, array.dtype)
        result[inside] = array[place]
        return result

    def _store(self, buffer, indices, value):
        value, *indices = np.broadcast_arrays(value, *indices)
        array, place, inside = self._place(buffer, indices)
        array[place] = value[inside]

    def _window(self, region, values):
        first, _, *extents = region.args
        sides = zip(first.indices, extents, strict=True)
        ranges = (self.value(start, values) + np.arange(self.value(extent, values)) for start, extent in sides)
        return first.buffer, np.broadcast_arrays(*np.ix_(*ranges))

    def _tile_op(self, call, values):
        regions = itertools.takewhile(lambda argument: hasattr(argument, "args"), list(call.args)[:3])
        windows = [self._window(region, values) for region in regions]
        buffer, indices = windows[-1]
        match call.op.name:
            case "tl.tileop.fill":
                result = self.value(call.args[1], values)
            case "tl.tileop.copy":
                result = self._load(*windows[0])
                assert result.squeeze().shape == indices[0].squeeze().shape
                result = result.reshape(indices[0].shape)
            case "tl.tileop.reduce":
                assert (call.args[2].value, bool(call.args[4])) == ("sum", True)
                result = self._load(*windows[0]).sum(int(call.args[3]))
            case name:
                assert name == "tl.tileop.gemm"
                a, b, total = (self._load(*window).astype(np.float32) for window in windows)
                result = (a.T if call.args[3].value else a) @ (b.T if call.args[4].value else b)
                assert list(result.shape) == [*map(int, call.args[5:7])]
                result = result if self.value(call.args[9], values) else total + result
        self._store(buffer, indices, result)
