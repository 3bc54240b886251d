"""Random programs of arithmetic, casts, control flow, guarded accesses and 4-bit stores, many to a kernel."""

import functools
import random
import textwrap

import numpy as np
from support import program_model
from support.compiling import compilation
from support.operations import FLOATS, HALVES, INTEGERS, describe, differing, numpy_type
from support.sources import prim_func

THREADS, INPUTS, SLOTS = 32, 6, 8
NIBBLES = ("int4", "uint4")


def _constant(value, dtype="int32"):
    return f"T.{dtype}({value})"


class Writer:
    """Writes the text of one program. Every loop is bounded, and no divisor is 0 or -1."""

    def __init__(self, chooser, dtypes):
        self.chooser = chooser
        self.dtypes = [chooser.choice(dtypes) for _ in range(3)]
        self.integer = next((dtype for dtype in self.dtypes if dtype in INTEGERS), "int32")
        self.names, self.count = [], 0
        self.variables = [(f"v{number}", dtype) for number, dtype in enumerate(self.dtypes)]

    def program(self):
        lines = []
        for name, dtype in self.variables:
            lines += [f'{name} = T.alloc_var("{dtype}")', f"{name} = {self.load(dtype, 0)}"]
        self.names += self.variables
        lines += self.block(3, self.chooser.randint(2, 3), in_loop=False)
        lines += [f"Out_{dtype}[p, t, {_constant(at)}] = {name}" for at, (name, dtype) in enumerate(self.variables)]
        return "\n".join(lines)

    def expressions(self):
        """A program without control flow."""
        stores = ((self.dtypes[slot % 3], _constant(slot)) for slot in range(SLOTS))
        return "\n".join(f"Out_{dtype}[p, t, {slot}] = {self.unknown(dtype, 3)}" for dtype, slot in stores)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def bounded(self, mask, depth):
        return f'(T.cast({self.unknown(self.integer, depth)}, "int32") & {_constant(mask)})'

    def load(self, dtype, depth):
        """A computed index is sometimes out of bounds."""
        index = self.bounded(7, depth - 1) if depth > 0 else _constant(self.chooser.randrange(INPUTS))
        return f"In_{dtype}[t, {index}]"

    def constant(self, dtype):
        if dtype in FLOATS:
            return _constant(self.chooser.choice((1.0, 0.5, -2.0, 3.0, 0.375, -100.0)), dtype)
        low, high = program_model.limits(dtype)
        return _constant(self.chooser.choice((1, 2, 3, 7, 100, high // 3, *((-1, -5) if low else (high,)))), dtype)

    def atom(self, dtype):
        names = [name for name, kind in self.names if kind == dtype]
        return self.chooser.choice(names) if names and self.chooser.randrange(3) else self.load(dtype, 0)

    def value(self, dtype, depth):
        return self.unknown(dtype, depth) if self.chooser.randrange(4) else self.constant(dtype)

    def unknown(self, dtype, depth):
        """An expression that is not a constant."""
        if depth <= 0:
            return self.atom(dtype)
        chooser, depth = self.chooser, depth - 1
        match chooser.choice(("+", "-", "*", "other", "other", "other", "cast", "cast", "extremum", "if", "load")):
            case "-" if dtype[0] == "u":  # TileLang refuses an unsigned difference that it can fold to below zero
                return f"({self.value(dtype, depth)} - {self.load(dtype, 0)})"
            case "+" | "-" | "*" as operator:
                return f"({self.unknown(dtype, depth)} {operator} {self.value(dtype, depth)})"
            case "cast":
                return self.cast(dtype, depth)
            case "extremum":
                return f"T.{chooser.choice(('min', 'max'))}({self.unknown(dtype, depth)}, {self.value(dtype, depth)})"
            case "if":
                sides = f"{self.unknown(dtype, depth)}, {self.value(dtype, depth)}"
                return f"T.{chooser.choice(('if_then_else', 'Select'))}({self.condition(depth)}, {sides})"
            case "load":
                return self.load(dtype, depth)
        if dtype in INTEGERS:
            return self.integer_operation(dtype, depth)
        # TileLang refuses a divisor that it can fold to zero.
        a, divisor = self.unknown(dtype, depth), chooser.choice((self.load(dtype, 0), self.constant(dtype)))
        return f"({a} / {divisor})" if chooser.randrange(3) else f"T.abs({a})"

    def cast(self, dtype, depth):
        source = self.chooser.choice([*(kind for kind in self.dtypes if kind != dtype), "bool"])
        value = self.condition(depth) if source == "bool" else self.unknown(source, depth)
        if source in FLOATS and dtype in INTEGERS:
            low = _constant(0.0 if dtype[0] == "u" else -120.0, source)
            value = f"T.min(T.max({value}, {low}), {_constant(120.0, source)})"
        if source in ("int64", "uint64") and dtype in HALVES:  # the CUDA backend cannot compile the direct cast
            value = f'T.cast({value}, "float32")'
        return f'T.cast({value}, "{dtype}")'

    def integer_operation(self, dtype, depth):
        chooser, a = self.chooser, self.unknown(dtype, depth)
        low, high = program_model.limits(dtype)
        match chooser.choice(("bits", "shift", "divide", "divide", "invert")):
            case "bits":
                return f"({a} {chooser.choice('&|^')} {self.value(dtype, depth)})"
            case "shift":
                mask = max(32, (high - low).bit_length()) - 1
                amount = f"({self.atom(dtype)} & {_constant(mask, dtype)})"
                return f"({a} {chooser.choice(('<<', '>>'))} {amount})"
            case "invert":
                return f"(~{a})"
        form = chooser.choice(("({} // {})", "({} % {})", "T.truncdiv({}, {})", "T.truncmod({}, {})"))
        if chooser.randrange(2):
            return form.format(a, _constant(chooser.choice((3, 4, 7, 64, *((-3, -8) if low else ()))), dtype))
        divisor = self.atom(dtype)
        is_safe = f"{divisor} > {_constant(0, dtype)}" + (f" or {divisor} < {_constant(-1, dtype)}" if low else "")
        return f"T.if_then_else({is_safe}, {form.format(a, divisor)}, {divisor})"

    def condition(self, depth):
        chooser = self.chooser
        kind = chooser.choice(("compare", "compare", "and", "or", "not")) if depth > 0 else "compare"
        if kind == "not":
            return f"(not {self.condition(depth - 1)})"
        if kind != "compare":
            return f"({self.condition(depth - 1)} {kind} {self.condition(depth - 1)})"
        dtype = chooser.choice(self.dtypes)
        operator = chooser.choice(("<", "<=", ">", ">=", "==", "!="))
        return f"({self.unknown(dtype, depth)} {operator} {self.value(dtype, depth - 1)})"

    def block(self, depth, length, in_loop, *, names=()):
        outer, self.names = self.names, [*self.names, *names]
        lines = [line for _ in range(length) for line in self.statement(depth, in_loop)]
        self.names = outer
        return lines

    def nested(self, depth, in_loop, **options):
        return [f"    {line}" for line in self.block(depth - 1, self.chooser.randint(1, 2), in_loop, **options)]

    def statement(self, depth, in_loop):
        chooser = self.chooser
        kinds = ["assign", "assign", "store", "bind", "nibble", *["if", "for", "while"] * (depth > 0)]
        name, dtype = chooser.choice(self.variables)
        match chooser.choice([*kinds, *["break", "continue"] * in_loop, *["return"] * (depth < 3)]):
            case "assign":
                return [f"{name} = {self.unknown(dtype, 3)}"]
            case "store":
                return [f"Out_{dtype}[p, t, {self.bounded(7, 1)} + {_constant(3)}] = {self.value(dtype, 3)}"]
            case "bind" if dtype[0] == "u":  # TileLang's analyser fails on conditions over unsigned names
                return [f"{name} = {self.value(dtype, 2)}"]
            case "bind":
                bound, value = self.fresh("b"), self.unknown(dtype, 2)
                self.names.append((bound, dtype))
                return [f"{bound} = {value}", f"{name} = {self.unknown(dtype, 1)}"]
            case "nibble":
                nibble, value = chooser.choice(NIBBLES), self.unknown(self.integer, 1)
                return [f'Out_{nibble}[p, t, {self.bounded(7, 0)}] = T.cast({value}, "{nibble}")']
            case "if":
                lines = [f"if {self.condition(2)}:", *self.nested(depth, in_loop)]
                return lines + (["else:", *self.nested(depth, in_loop)] if chooser.randrange(2) else [])
            case "for":
                index = self.fresh("i")
                bounds = chooser.choice((f"serial({self.bounded(3, 0)})", "serial(3)", "serial(1, 6, 2)", "unroll(2)"))
                return [f"for {index} in T.{bounds}:", *self.nested(depth, True, names=[(index, "int32")])]
            case "while":
                turn = self.fresh("n")
                return [
                    f'{turn} = T.alloc_var("int32")',
                    f"{turn} = {_constant(0)}",
                    f"while {turn} < {_constant(4)} and {self.condition(1)}:",
                    f"    {turn} = {turn} + {_constant(1)}",
                    *self.nested(depth, True, names=[(turn, "int32")]),
                ]
            case jump:
                return [f"if {self.condition(1)}:", f"    {'T.thread_return()' if jump == 'return' else jump}"]


class Batch:
    """One kernel in which each block runs another program."""

    def __init__(self, programs, dtypes, seed=0):
        self.programs, self.dtypes = programs, tuple(dict.fromkeys((*dtypes, "int32")))
        generator = np.random.default_rng(seed)
        self.inputs = {dtype: _inputs(generator, dtype) for dtype in self.dtypes}

    @functools.cached_property
    def func(self):
        shape = (len(self.programs), THREADS, SLOTS)
        parameters = [f'In_{dtype}: T.Tensor({(THREADS, INPUTS)}, "{dtype}")' for dtype in self.dtypes]
        parameters += [f'Out_{dtype}: T.Tensor({shape}, "{dtype}")' for dtype in self.dtypes]
        parameters += [f'Bytes_{dtype}: T.Tensor({(*shape[:2], SLOTS // 2)}, "{dtype[:-1]}8")' for dtype in NIBBLES]
        body = ["t = T.get_thread_binding()"]
        body += [f'Out_{dtype} = T.view(Bytes_{dtype}, {shape}, "{dtype}")' for dtype in NIBBLES]
        body += [f"if p == {number}:\n{textwrap.indent(text, '    ')}" for number, text in enumerate(self.programs)]
        head = f"def programs({', '.join(parameters)}):\n    with T.Kernel({shape[0]}, threads={THREADS}) as p:\n"
        source = head + textwrap.indent("\n".join(body), " " * 8) + "\n"
        return prim_func(source, "programs")

    def arguments(self):
        """Outputs start as 5, so that a missing or stray store shows."""
        shape = (len(self.programs), THREADS)
        outputs = [np.full((*shape, SLOTS), 5, numpy_type(dtype)) for dtype in self.dtypes]
        nibbles = [np.full((*shape, SLOTS // 2), 0x55, f"{dtype[:-1]}8") for dtype in NIBBLES]
        return [*self.inputs.values(), *outputs, *nibbles]

    def results(self, arguments):
        """The outputs among `arguments`, by type."""
        results = dict(zip(self.dtypes + NIBBLES, arguments[len(self.dtypes) :], strict=True))
        for dtype in NIBBLES:
            pairs = results[dtype]
            results[dtype] = np.stack([pairs << 4 >> 4, pairs >> 4], -1).reshape(*pairs.shape[:2], SLOTS)
        return results

    def model(self):
        """The results, and for which programs and threads they are defined."""
        arguments = self.arguments()
        is_defined = program_model.interpret(compilation(self.func).lowered, *arguments)
        return self.results(arguments), is_defined

    def report(self, wrong, **results):
        """Each program with a wrong element: its text, one thread's inputs, and the values in each of `results`."""
        lines = []
        for number, text in enumerate(self.programs):
            if not (failed := [dtype for dtype, marks in wrong.items() if marks[number].any()]):
                continue
            thread = np.argwhere(wrong[failed[0]][number])[0, 0]
            lines += [f"program {number}, thread {thread}:", textwrap.indent(text, "    | ")]
            lines += [
                f"    In_{dtype} = {rows[thread].tolist()}" for dtype, rows in self.inputs.items() if dtype in text
            ]
            for dtype in (dtype for dtype in failed if wrong[dtype][number, thread].any()):
                columns = {name: values[dtype][number, thread] for name, values in results.items()}
                lines.append(describe(f"  Out_{dtype}", wrong[dtype][number, thread], slot=np.arange(SLOTS), **columns))
        return "\n".join(lines)


def seeded_batch(seed, size):
    """Odd seeds also have floats."""
    dtypes, chooser = INTEGERS + FLOATS * (seed % 2), random.Random(seed)
    writers = (Writer(chooser, dtypes) for _ in range(size))
    return Batch([w.program() if number % 4 else w.expressions() for number, w in enumerate(writers)], dtypes, seed)


def differences(got, wanted, is_defined):
    return {dtype: differing(got[dtype], wanted[dtype]) & is_defined[..., None] for dtype in got}


def _inputs(generator, dtype):
    """Magnitudes grow with the thread's number, so most threads stay clear of signed overflow."""
    shape = (THREADS, INPUTS)
    if dtype in FLOATS:
        values = generator.normal(size=shape) * 3.0 ** generator.integers(-3, 5, shape)
        values[::2] = np.round(values[::2])
        values[-1, :3] = np.nan, np.inf, -0.0
        return values.astype(numpy_type(dtype))
    info = np.iinfo(dtype)
    values = generator.integers(info.min, info.max, shape, dtype, endpoint=True)
    kept_bits = np.geomspace(2, 1.5 * info.bits, THREADS).astype(int).clip(max=info.bits)
    values >>= (info.bits - kept_bits[:, None]).astype(dtype)
    values[-1, :2] = info.min, info.max
    return values
