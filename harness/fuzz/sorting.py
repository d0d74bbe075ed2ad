"""Random sorts, selections and scatters. `python -m harness.fuzz.sorting` checks them against PyTorch."""

import random
import sys
import warnings

from harness.fuzz import campaign
from harness.fuzz.sketch import Sketch

BATCH = 8
MOST_ELEMENTS = 60_000  # that the emulator sorts in a moment
# On both sides of each length at which the method or the tiling changes.
LENGTHS = [0, 1, 2, 3, 16, 17, 31, 33, 64, 65, 129, 300, 512, 1024, 1025, 2048, 2049, 4096, 4097, 8193, 16385, 20_011]
FLOATS = ["f32", "f32", "f32", "bf16", "f16", "f64", "f8e4m3"]
INTEGERS = ["i32", "i64", "i8", "u8", "i16", "u32"]
FLAGS = ["", "", "", "--arch sm_80", "--arch sm_90a"]
FLAGS += [f"--schedule {knob}" for knob in "overlap=1 vector=4 threads=64 split=2 stream=2 repeat=2".split()]


def shape_around(s: Sketch, length: str, also: str = "1") -> tuple[list[str], int]:
    """A shape with this extent in a random dimension, and others that keep it small."""
    room, others = MOST_ELEMENTS // max(1, *s.values_of(length), *s.values_of(also)), []
    for name in "AB"[: s.random.randint(0, 2)]:
        others.append(s.extent(name, [n for n in (0, 1, 2, 2, 3, 3, 5, 8, 40) if n <= max(room, 1)]))
        room //= max(1, *s.values_of(others[-1]))
    dim = s.random.choice([len(others), s.random.randint(0, len(others))])
    return [*others[:dim], length, *others[dim:]], dim


def keys_of(s: Sketch, dtype: str, dim: int) -> str:
    """Exact in every precision, so that the reference finds the same order."""
    if dtype == "bool":
        return "x"
    choices = ["x", "x", f"x.flip({dim})", "-x" if dtype in FLOATS else "x // 7"]
    if dtype in FLOATS:
        choices += ["round(x * 2)", "where(x > 1.5, nan, where(x < -1, -inf, x))", "where(x > 2, x, -inf)", "x * 0"]
        choices += [f"x.flip({dim}).abs().to(bf16)", f"where(x == x.amax({dim}, keepdim=True), -9, x)"]
    else:
        choices += ["x.long() << 40", "x.long() * 65793", "x & 3"]
    return s.random.choice(choices)


def add_sort(s: Sketch) -> None:
    dtype = s.random.choice([*FLOATS, *FLOATS, *INTEGERS, "bool"])
    length = s.extent("N", LENGTHS[1:])
    shape, dim = shape_around(s, length)
    shortest = min(s.values_of(length))
    s.tensor("x", dtype, shape, "randint(0,200)" if dtype[0] == "u" else "", may_be_strided=dtype != "f8e4m3")
    s.lines.append(f"keys = {keys_of(s, dtype, dim)}")
    if s.chance(0.45):
        s.lines.append(f"values, order = sort(keys, dim={dim}, descending={s.chance(0.5)}, stable=True)")
    else:
        k = s.extent("k", [k for k in (0, 1, 3, 17, 50, 50, 128, 129, 300, 1024, 1025) if k <= shortest][-6:])
        s.params += ["k: i64"] * (k == "k")
        s.lines.append(f"values, order = topk(keys, {k}, {dim}, {s.chance(0.7)})")
    wide = "f64" if dtype in FLOATS else "i64"
    part = ":, " * dim
    consumers = [(wide, "values"), ("i32", "order"), ("i64", "order * 2 + 1"), (wide, f"x.gather({dim}, order)")]
    consumers += [(wide, f"values[{part}:2]"), ("i64", f"order.flip({dim})"), ("i64", f"cumsum(order, {dim})")]
    consumers += [("i64", "order.flatten()"), ("i64", f"scatter(zeros_like(x, dtype=i64), {dim}, order, order + 1)")]
    consumers += [("i64", f"argsort(order % 5, dim={dim}, stable=True)"), ("i16", "(order % 100).transpose(0, -1)")]
    if dtype in FLOATS:
        consumers += [("f32", f"values - logsumexp(x * 1, {dim}, keepdim=True)")] * 2
        consumers += [("f32", f"values * x.abs().sum({dim}, keepdim=True) + x.amin({dim}, keepdim=True)")]
    if s.chance(0.15):
        consumers = [
            (wide, f"values[{part}:40]"),
            ("i64", f"order[{part}3:25].sum({dim})"),
            ("i32", f"order[{part}:1]"),
        ]
    for output in s.random.sample(consumers, s.random.randint(1, 3)):
        s.output(*output)
    if len(shape) == 1 and s.chance(0.5):
        s.tensor("table", "bf16", [f"({length} + 3) // 4", "32"])
        s.output("bf16", "table[order // 4]")


def indices_below(s: Sketch, limit: str) -> str:
    spread = ["ids", "ids", "where(ids % 8 > 0, 7, ids)", "ids % 3", "ids * 0", "(ids % 40) * (ids % 40)"]
    return f"({s.random.choice(spread)}) % {limit}"


def add_scatter(s: Sketch) -> None:
    dtype = s.random.choice(["f32", "f32", "f32", "f64", "i32", "i64"])
    slots, targets = s.extent("E", LENGTHS[:-2]), s.extent("V", [1, 2, 7, 255, 256, 300, 5000])
    shape, dim = shape_around(s, slots, targets)
    is_by_rows, in_place = s.chance(0.5), s.chance(0.4)
    s.tensor("base", dtype, [targets if d == dim else n for d, n in enumerate(shape)], may_be_strided=not in_place)
    s.tensor("source", dtype, shape)
    s.tensor("ids", s.random.choice(["i32", "i64"]), [slots] if is_by_rows else shape, "randint(0,1000000)")
    s.lines.append(f"index = ({indices_below(s, targets)}).long()")
    source = s.random.choice(["source", "source * 2", f"source.flip({dim})", "ones_like(source)"])
    reduce = s.random.choice(["sum", "prod", "mean", "amax", "amin"])
    factors = "where(source > 0, 1, -1).to(source.dtype)" if reduce == "prod" else source
    if is_by_rows:
        subscript = f"({'arange(base.size(0))[:, None], ' * (dim == 1)}index,)"
        calls = [f"index_add@({dim}, index, {source})", f"index_add@({dim}, index - 1, {source})"]
        calls += [f"index_add@({dim}, index, base.index_select({dim}, index.flip(0)))"]
        calls += [f"index_put@({subscript}, {source}, {s.chance(0.6)})"] * 2 * (dim < 2)
        calls += [f'index_reduce@({dim}, index, {factors}, "{reduce}", include_self={s.chance(0.5)})'] * (
            reduce != "sum"
        )
    else:
        calls = [
            f"scatter@({dim}, index, {source})",
            f"scatter@({dim}, index, 3)",
            f"scatter_add@({dim}, index, {source})",
        ]
        calls += [f'scatter_reduce@({dim}, index, {factors}, "{reduce}", include_self={s.chance(0.5)})'] * 2
    chosen = [s.random.choice(calls) for _ in range(2 if s.chance(0.2) else 1)]
    if in_place:
        s.outputs.append("base")
        s.lines += [f"base.{call.replace('@', '_')}" for call in chosen]
    else:
        s.lines.append(f"result = base.{'.'.join(call.replace('@', '') for call in chosen)}")
        s.output(dtype, s.random.choice(["result", "result", "maximum(result, base) + 1", f"result.amax({dim})"]))
    if s.chance(0.2):
        s.output("i32", f"bincount(index.flatten(), minlength={targets})")


def random_fusion(seed: int) -> str:
    sketch = Sketch(seed)
    (add_sort if seed % 2 else add_scatter)(sketch)
    return sketch.text()


def random_file(seeds: range) -> str:
    flags = random.Random(seeds[0] // BATCH).choice(FLAGS)
    return f"# flags: {flags}\n" * bool(flags) + "\n".join(map(random_fusion, seeds))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*is in beta")
    sys.exit(campaign.run("sorting", random_file, BATCH))
