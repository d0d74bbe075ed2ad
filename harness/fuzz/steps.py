"""The statements that a random program is made of: one function for each family of the language's operations."""

import math
from collections.abc import Callable

from harness.fuzz.builder import ANY, FLOATS, INTEGERS, NUMBERS, TYPES, Builder, Value
from harness.fuzz.draft import Effect

ROUNDS, MOVES, DECIDES = Effect.ROUNDS, Effect.MOVES, Effect.DECIDES
SMOOTH = """sin({a}); cos({a}); tanh({a}); erf({a}); sigmoid({a}); square({a}); silu({a}); gelu({a}); softplus({a});
gelu({a}, approximate="tanh"); leaky_relu({a}, 0.1); exp(-abs({a})); exp2(clamp({a}, -4, 3)); expm1(tanh({a}));
log(abs({a}) + 0.5); log2({a} * {a} + 1); log1p(abs({a})); sqrt(abs({a}) + 0.25); rsqrt({a} * {a} + 0.5);
reciprocal(abs({a}) + 1); tan(tanh({a})); (abs({a}) + 0.5) ** 1.5; {a} ** 2; {a} * {c}; {c} - {a}; {a} / 3;
{a}.float()"""
SMOOTH_PAIRS = """{a} + {b}; {a} + {b}; {a} - {b}; {a} * {b}; {a} * {b} + {a}; {a} / (abs({b}) + 0.5);
atan2({a}, abs({b}) + 0.5); lerp({a}, {b}, 0.25); pow(abs({a}) + 0.5, tanh({b})); blend({a}, {b})[0];
{a}.blend({b}, weight={c})[1]"""
SELECTIONS = (
    "maximum({a}, {b}); minimum({a}, {b}); clamp({a}, min={b}); {a}.clamp(-1, 1); relu({a}); abs({a}); neg({a})"
)
STEPS_AND_TESTS = """floor({a} * 4); ceil({a}); round({a} * 8); trunc({a} * 2); sign({a}); isnan({a}); isinf({a});
isfinite({a}); fmod({a}, 0.5); ({a} * 64).to(i8); ({a} * 128).to(u8); ({a} * 16).to(i32); {a} // 0.25"""
INTEGER = """{a} + {b}; {a} - {b}; {a} * {b}; {a} // {b}; {a} % {b}; {a} & {b}; {a} | {b}; {a} ^ {b}; -{a};
~{a}.to(u8); ~{a}.long(); ({a} << {b}).long(); ({a}.to(i8) << 4).to(i8) >> 4; {a} >> ({b} & 7); {a} >> 3; {a} // {c};
{a} % {c}; {a} * {c}; {a} ** 2; sign({a}); fmod({a}, 7)"""


def template(g: Builder, choices: str, a: Value, partner: Callable[[], Value], number: float) -> str:
    text = g.choice(choices.split(";")).strip()
    return text.format(a=a, b=partner() if "{b}" in text else None, c=g.scalar(number) if "{c}" in text else None)


def smooth(g: Builder) -> None:
    a = g.pick(FLOATS)
    choices = SMOOTH if g.chance(0.4) else SMOOTH_PAIRS
    g.add(ROUNDS, template(g, choices, a, lambda: g.partner(a, FLOATS * 5 + INTEGERS), g.choice([0.5, -1.25, 2.0])))


def select(g: Builder) -> None:
    a = g.pick(NUMBERS)
    g.add(MOVES, template(g, SELECTIONS, a, lambda: g.partner(a, [a.kind]), 0))


def step(g: Builder) -> None:
    a = g.pick(FLOATS, exact=True)
    g.add(DECIDES, template(g, STEPS_AND_TESTS, a, lambda: a, 0))


def integer(g: Builder) -> None:
    a = g.pick(INTEGERS)
    g.add(MOVES, template(g, INTEGER, a, lambda: g.partner(a, INTEGERS), g.choice([1, 2, 3, 8, -1, -5, 100003])))


def condition(g: Builder, like: Value) -> Value:
    a = g.partner(like, ANY, exact=True)
    if a.kind == "bool":
        return g.add(MOVES, template(g, "~{a}; {a} & {b}; {a} | {b}; {a} ^ {b}", a, lambda: g.partner(a, ["bool"]), 0))
    other = g.partner(a, NUMBERS, exact=True) if g.chance(0.5) else g.scalar(g.choice([0, 1, 0.5]))
    return g.add(DECIDES, f"{a} {g.choice(['<', '<=', '>', '>=', '==', '!='])} {other}")


def mask(g: Builder) -> None:
    a = g.pick(NUMBERS)
    fill = g.choice(["0", "-inf", "inf", "nan", "1.5"] if a.kind == "float" else ["0", "-7"])
    keep = condition(g, a)
    if g.chance(0.4) and keep.shape == a.shape:
        g.add(MOVES, f"{a}.masked_fill({keep}, {fill})")
    else:
        g.add(MOVES, f"where({keep}, {a}, {fill if g.chance(0.5) else g.partner(a, [a.kind])})")


def mask_by_length(g: Builder) -> None:
    """Keeps a stretch whose ends come from memory, and mostly reduces along it."""
    a = g.pick(FLOATS, 1)
    dim = g.choice([a.rank - 1, g.randrange(a.rank)])
    ends = g.input([1 if d == dim or g.chance(0.3) else extent for d, extent in enumerate(a.shape)], "int")
    end = f"({ends}.{g.choice(['int', 'long'])}() * 37 % ({a}.size({dim}) + 3) - 1)"
    place = f"arange({a}.size({dim}))[:{', None' * (a.rank - 1 - dim)}]"
    keep = g.choice([f"{place} < {end}", f"{place} >= {end}", f"({place} <= {end}) & ({place} + 9 > {end})"])
    fill, then = g.choice([("0", "sum"), ("-inf", "amax"), ("inf", "amin"), ("-inf", "logsumexp"), ("1.5", "sum")])
    g.add(ROUNDS, f"where({keep}, {a}, {fill})" + f".{then}({dim})" * g.chance(0.8))


def index_by_ranges(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim = g.randrange(a.rank)
    starts = f"arange(({a}.size({dim}) + 2) // 3)[:, None] * {g.scalar(g.randint(-3, 4))}"
    g.add(MOVES, f"{a}[{':, ' * dim}{starts} + arange({g.randint(1, 8)}) - {g.randint(0, 2)}]")


def poison(g: Builder) -> None:
    a = g.pick(FLOATS, 1)
    places = f"arange({a}.numel()).view({a}.shape)"
    g.add(MOVES, f"where({places} % {g.choice([7, 61, 1021])} == {g.randint(0, 6)}, nan, {a})")


def convert(g: Builder) -> None:
    g.add(DECIDES, f"{g.pick(exact=True)}.to({g.choice(TYPES[g.choice(ANY + NUMBERS)])})")


def reinterpret(g: Builder) -> None:
    source = g.choice(g.draft.inputs)
    if source.dtype != "bool":
        g.add(DECIDES, f"{source.name}.view({g.choice(['u8', 'i8', 'i16', 'u16', 'i32', 'u32'])})")


def reduction_arguments(g: Builder, a: Value, several: bool) -> str:
    if g.chance(0.12):
        return ""
    return f"{g.dims(a) if several and g.chance(0.3) else g.dim(a)}{', keepdim=True' * g.chance(0.6)}"


def reduce(g: Builder) -> None:
    a = g.pick(min_rank=1)
    names = {
        "float": "sum sum sum mean mean amax amax amin logsumexp var std var_mean prod",
        "int": "sum sum amax amin prod any",
        "bool": "sum any all",
    }
    name = g.choice(names[a.kind].split())
    arguments = reduction_arguments(g, a, True) or ("-1" if name == "logsumexp" else "")
    if name in ("var", "std", "var_mean"):
        arguments = ", ".join(filter(None, [arguments, f"correction={g.randint(0, 1)}"]))
    operand = f"(1 + tanh({a}) / 64)" if name == "prod" and a.kind == "float" else a
    part = f"[{g.randint(0, 1)}]" if name == "var_mean" else ""
    g.add(MOVES if name in ("amax", "amin") else ROUNDS, f"{operand}.{name}({arguments}){part}")


def rank(g: Builder) -> None:
    a = g.pick(NUMBERS, 1, exact=True)
    edges = f"pad(arange({g.randint(1, 40)}) * 0.25 - 2, (0, {g.choice([0, 0, 1, 9])}), value=nan)"
    choices = [
        f"{a}.{g.choice(['argmax', 'argmin'])}({reduction_arguments(g, a, False)})",
        f"{a}.{g.choice(['max', 'min'])}({g.dim(a)})[{g.randint(0, 1)}]",
        f"topk({a}, {g.randint(1, 4)}, {g.dim(a)})[{g.randint(0, 1)}]",
        f"searchsorted({edges}, {a}, right={g.chance(0.5)})",
    ]
    g.add(DECIDES, g.choice(choices))


def normalize(g: Builder) -> None:
    a = g.pick(FLOATS, 1)
    dim = g.dim(a)
    choices = [f"softmax({a}, {dim})", f"log_softmax({a}, {dim})", f"{a} - {a}.mean({dim}, keepdim=True)"]
    choices += [f"{norm}({a}, {a}.shape[{-g.randint(1, a.rank)}:], eps=0.05)" for norm in ("layer_norm", "rms_norm")]
    choices += [f"{a} / ({a}.abs().amax({g.dims(a)}, keepdim=True) + 0.5)"]
    choices += [f"group_norm({a}, {g.randint(1, 2)}, eps=0.05)"] * (a.rank >= 3)
    choices += [f'cross_entropy({a}, arange({a}.size(0)) % {a}.size(1), reduction="none")'] * (a.rank == 2)
    pooling = f".unflatten(-1, (-1, {g.choice([2, 4])})).{g.choice(['sum', 'amax'])}(-1)" * g.chance(0.15)
    g.add(ROUNDS, f"({g.choice(choices)}){pooling}")


def entropy(g: Builder) -> None:
    a = g.pick(FLOATS, 1)
    dim = g.dim(a)
    weights = g.choice([f"softmax({a}, {dim})", f"exp(log_softmax({a}, {dim}))"])
    values = g.choice([a.name, f"-log_softmax({a}, {dim})", f"({a} - logsumexp({a}, {dim}, keepdim=True)) / 2"])
    g.add(ROUNDS, f"sum({weights} * {values}, {dim}, keepdim={g.chance(0.5)})")


def reduce_both_ways(g: Builder) -> None:
    a = g.pick(FLOATS, 2)
    columns = tuple(range(g.randrange(a.rank - 1), a.rank - 1))
    choices = [f"({a} - {a}.amax(-1, keepdim=True)).mean({columns})", f"{a}.mean({columns}) - {a}.amax()"]
    centred = f"({a} - {a}.mean({g.dims(a)}, keepdim=True))"
    choices += [f"{centred}.var({g.dim(a)}, correction=0)", f"{a} + {centred}.amax({g.dim(a)}, keepdim=True)"]
    g.add(ROUNDS, g.choice(choices))


def reduce_windows(g: Builder) -> None:
    a = g.pick(NUMBERS, 2)
    size, reduction = g.choice([3, 5, 7]), g.choice(["amax", "sum"])
    windows = f"pad({a}, {(size // 2,) * 4}).unfold(-2, {size}, {g.randint(1, 2)}).unfold(-2, {size}, 1)"
    g.add(MOVES if reduction == "amax" else ROUNDS, f"{windows}.{reduction}((-2, -1))")


def normalize_sums(g: Builder) -> None:
    a = g.pick(FLOATS, 2)
    g.add(ROUNDS, f"{a} * softmax({a}.{g.choice(['mean', 'amax'])}(-1, keepdim=True), -2)")


def scan(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim = g.dim(a)
    g.add(ROUNDS, g.choice([f"cumsum({a}, {dim})", f"cumsum({a}.flip({dim}), {dim}).flip({dim})"]))


def slice_text(g: Builder, extent: int) -> str:
    def bound(likely: int) -> str:
        return "" if g.chance(0.35) else g.scalar(likely if g.chance(0.7) else g.randint(-extent - 2, extent + 2))

    ends = [bound(g.randint(0, extent // 2)), bound(g.choice([-1, extent - extent // 4, extent + 1]))]
    stride = g.choice([1, 1, 1, 1, 2, 3, -1, -2])
    return ":".join(ends if stride == 1 else [*ends[:: 1 if stride > 0 else -1], str(stride)])


def subscript(g: Builder, a: Value) -> str:
    def item(extent: int) -> str:
        if extent and g.chance(0.12):
            return g.scalar(g.randrange(-extent, extent))
        return slice_text(g, extent) if g.chance(0.6) else ":"

    if g.chance(0.25):
        return f"..., {slice_text(g, a.shape[-1])}"
    return ", ".join(item(extent) for extent in a.shape[: g.randint(1, a.rank)])


def take_slice(g: Builder) -> None:
    a = g.pick(min_rank=1)
    g.add(MOVES, f"{a}[{'None, ' * g.chance(0.1)}{subscript(g, a)}]")


def reshape(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim, first = g.dim(a), g.randrange(a.rank)
    factor = g.choice([d for d in (1, 2, 3, 4, 8, 16, 32) if a.shape[dim] % d == 0][-3:])
    choices = [
        lambda: f"{a}.flatten({first}, {g.randrange(first, a.rank)})",
        lambda: f"{a}.unflatten({dim}, {g.choice([(factor, -1), (-1, factor)])})",
        lambda: f"{a}.reshape({g.scalar(factor)}, -1)",
        lambda: f"{a}.view(-1, {a}.size({dim}))",
        lambda: f"{a}.reshape({', '.join(f'{a}.size({d})' for d in g.sample(range(a.rank), a.rank))})",
        lambda: f"{a}.squeeze({a.shape.index(1)})" if 1 in a.shape else f"{a}.unsqueeze({dim})",
    ]
    g.add(MOVES, g.choice(choices)())


def permute(g: Builder) -> None:
    a = g.pick(min_rank=2)
    choices = [f"{a}.permute({g.sample(range(a.rank), a.rank)})", f"{a}.transpose({g.dim(a)}, {g.dim(a)}).contiguous()"]
    g.add(MOVES, g.choice(choices + [f"{a}.T"] * 2 * (a.rank == 2)))


def rearrange(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim, count = g.dim(a), g.choice([1, 2, 2, 3, 4])
    place = dim % a.rank
    choices = [
        lambda: f"{a}.unsqueeze({place}).expand({'-1, ' * place}{g.scalar(count)}{', -1' * (a.rank - place)})",
        lambda: f"broadcast_to({a}, ({count}, {', '.join(f'{a}.size({d})' for d in range(a.rank))}))",
        lambda: f"{a}.repeat({[g.randint(1, 2) for _ in a.shape]})",
        lambda: f"{a}.repeat_interleave({g.scalar(count)}, dim={dim})",
        lambda: f"flip({a}, {g.dims(a)})",
        lambda: f"roll({a}, {g.scalar(g.randint(-9, 9))}, {dim})",
        lambda: f"{a}.unfold({dim}, {count}, {g.randint(1, 3)})",
        lambda: f"{a}.chunk({count}, {dim})[{g.randrange(count)}]",
        lambda: f"{a}.split([{count}, {a}.size({dim}) - {count}], {dim})[{g.randint(0, 1)}]",
        lambda: f"{g.choice(['tril', 'triu'])}({a}, {g.scalar(g.randint(-2, 2))})",
    ]
    g.add(MOVES, g.choice(choices)())


def pad(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    mode = g.choice(["", "", ", value=3", ', mode="reflect"', ', mode="replicate"', ', mode="circular"'])
    lowest = 0 if "mode" in mode else -1
    widths = [g.scalar(g.randint(lowest, 3)) for _ in range(2 * g.randint(1, min(a.rank, 2)))]
    g.add(MOVES, f"pad({a}, ({', '.join(widths)}){mode})")


def join(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim, shape, name = g.dim(a), list(a.shape), g.choice(["cat", "cat", "stack"])
    if name == "cat" and g.chance(0.5):
        shape[dim] = g.extent()
    pieces = [a, *(g.like(a, shape) for _ in range(g.randint(1, 2)))]
    if a.kind == "float" and g.chance(0.25):
        pieces = [g.add(ROUNDS, f"softmax({piece}, -1)") for piece in pieces]
    g.add(MOVES, f"{name}([{', '.join(map(str, g.sample(pieces, len(pieces))))}], {dim})")


def butterfly(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    dim, span = g.randrange(a.rank), g.choice([1, 1, 2, 4, 16])
    halves = f"low, high = {a}.unflatten({dim}, (-1, 2, {span})).unbind({dim + 1})"
    g.add(ROUNDS, f"{halves}; $ = stack([low + high, low - high], {dim + 1}).flatten({dim}, {dim + 2})")


def make(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim = g.randrange(a.rank)
    ramp = f"arange({a}.size({dim}))[:{', None' * (a.rank - 1 - dim)}]"
    choices = [ramp, f"{ramp} - {g.scalar(g.randint(0, 70))}", f"arange(3, -{a}.size(-1), -2)", f"zeros({a}.shape)"]
    choices += [f"ones({a}.size(-1), dtype=i32)", f"full({a}.shape, 2.5)", f"ones_like({a})", f"zeros_like({a})"]
    g.add(MOVES, g.choice(choices + [f"full_like({a}, 3)"] * (a.kind != "bool")))


def indices(g: Builder, shape: list[int], extent: str) -> Value:
    """Mostly in range, but some are negative and some too large."""
    return g.add(MOVES, f"{g.input(shape, 'int')}.{g.choice(['int', 'long'])}() % ({extent} + 3) - 2")


def gather(g: Builder) -> None:
    a = g.pick(min_rank=1)
    dim, shape = g.randrange(a.rank), list(a.shape)
    shape[dim] = g.extent()
    if g.chance(0.6):
        g.add(MOVES, f"{a}[{':, ' * dim}{indices(g, [shape[dim], 2][: g.randint(0, 2)], f'{a}.size({dim})')}]")
    else:
        g.add(MOVES, f"gather({a}, {dim}, {indices(g, shape, f'{a}.size({dim})')})")


def look_up(g: Builder) -> None:
    count, scale = g.randint(6, 20), g.choice([1, 0.25])
    table = f"tensor({[g.randint(-9, 9) * scale for _ in range(count)]})"
    g.add(MOVES, f"{table}[{g.pick(INTEGERS)}.long() % {count + g.randint(0, 3)} - {g.choice([0, 0, 2, count + 1])}]")


def stack_many(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    piece = g.choice([f"roll({a}, i, {g.dim(a)})", f"maximum({a}, i - 5)"])
    g.add(MOVES, f"stack([{piece} for i in range({g.choice([9, 12, 19])})], {g.randint(0, a.rank)})")


def noise(g: Builder) -> None:
    a = g.pick(FLOATS, 1)
    keys = f"{g.scalar(g.randrange(1000))}, {g.scalar(g.randrange(9))}"
    choices = [f"{a} + rand({a}.shape, {keys})", f"randn({a}.shape, {keys})", f"dropout({a}, 0.25, {keys})"]
    g.add(ROUNDS, g.choice(choices))


def product(g: Builder) -> None:
    a = g.pick(FLOATS, 1, exact=True)
    batch, width = a.shape[:-2] if g.chance(0.5) else [], g.extent()
    if math.prod(a.shape) * width > 1_000_000:
        return
    dtype = g.choice(["bf16", "f16", "f32"])
    if g.chance(0.25):
        cache = f"{g.input([*batch, a.shape[-1], width], 'float')}.to({g.choice(['f8e4m3', 'f8e5m2'])})"
        g.add(ROUNDS, f"({a}.float() / 1024) @ {cache} * 1024")
    elif g.chance(0.5):
        g.add(ROUNDS, f"{a}.to({dtype}) @ {g.input([*batch, a.shape[-1], width], 'float')}.to({dtype})")
    else:
        weight, bias = g.input([width, a.shape[-1]], "float"), g.input([width], "float")
        g.add(ROUNDS, f"linear({a}.to({dtype}), {weight}.to({dtype}), {bias}){'.relu()' * g.chance(0.4)}")


WEIGHTS: dict[Callable[[Builder], None], int] = {
    smooth: 18, select: 3, step: 2, integer: 6, mask: 5, convert: 3, reinterpret: 1, reduce: 12, rank: 3, normalize: 6,
    reduce_both_ways: 3, scan: 2, take_slice: 8, reshape: 8, permute: 7,
    rearrange: 8, pad: 4, join: 4, butterfly: 2, make: 2, gather: 2, noise: 1, product: 3, poison: 2,
    entropy: 1, look_up: 1, stack_many: 1, reduce_windows: 1, normalize_sums: 1, mask_by_length: 4,
    index_by_ranges: 2,
}  # fmt: skip
