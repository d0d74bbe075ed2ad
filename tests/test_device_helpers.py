"""The device helpers against PyTorch. With --gpu these tests run the PTX bodies, and need no fusec."""

import ctypes
import math
from fractions import Fraction

import pytest
import torch

from harness.toolchain import ROOT, Toolchain, default_fusec

FLOATS = {"bf16": torch.bfloat16, "f16": torch.float16, "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2}
INTEGERS = {"signed char": torch.int8, "unsigned char": torch.uint8, "short": torch.int16, "bool": torch.bool}
INTEGERS |= {"unsigned short": torch.uint16}
NARROW = FLOATS | INTEGERS
F32 = torch.finfo(torch.float32)

# Each helper's reference, and its greatest error in units of 2 ** -23 of the result. An exponential adds up to 0.6
# units for each unit of |x|, from rounding x * log2(e): as much as the rounding of x itself is worth.
EXPONENTIALS = ("exponential", "exponential_minus_one", "sigmoid")
FUNCTIONS = {
    "exponential": (torch.exp, 5),
    "power_of_two": (torch.exp2, 4),
    "exponential_minus_one": (torch.expm1, 12),
    "logarithm": (torch.log, 16),
    "binary_logarithm": (torch.log2, 16),
    "logarithm_of_one_plus": (torch.log1p, 20),
    "square_root": (torch.sqrt, 2),
    "rough_square_root": (torch.sqrt, 2),
    "inverse_sqrt": (torch.rsqrt, 2),
    "sigmoid": (torch.sigmoid, 5),
    "hyperbolic_tangent": (torch.tanh, 16),
    "error_function": (torch.erf, 16),
    "sine": (torch.sin, 3),
    "cosine": (torch.cos, 3),
    "signum": (torch.sign, 0),
}
EXACT = {
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "float_floor_mod": lambda a, b: torch.remainder(a.double(), b.double()).float(),
}
INTEGER_OPERATIONS = {
    "wrapping_add": lambda a, b, width: a + b,
    "wrapping_sub": lambda a, b, width: a - b,
    "wrapping_mul": lambda a, b, width: a * b,
    "wrapping_pow": lambda a, b, width: pow(a, abs(b), 2**width) if b >= 0 or abs(a) == 1 else 0,
    "floor_div": lambda a, b, width: a // b if b else 0,
    "floor_mod": lambda a, b, width: a % b if b else 0,
    "truncated_mod": lambda a, b, width: a - b * math.trunc(Fraction(a, b)) if b else 0,
    "shift_left": lambda a, b, width: a << b if 0 <= b < width else 0,
    "shift_right": lambda a, b, width: a >> (b if 0 <= b < width else width),
}


def kernels():
    """Each kernel's name, its input and output types, and element i of its output."""
    for name in [*FUNCTIONS, "rough_error_complement", "rough_logarithm"]:
        yield name, "float", "float", f"{name}(a[i])"
    for name in ("rough_sine", "rough_cosine"):
        yield name, "float", "float", f"{name}(within_half_turn(a[i]))"
    for name in [*EXACT, "divide", "fast_divide", "float_floor_div", "fast_power", "small_power"]:
        yield name, "float", "float", f"{name}(a[i], b[i])"
    for name in INTEGER_OPERATIONS:
        yield f"{name}32", "int", "int", f"{name}(a[i], b[i])"
        yield f"{name}64", "long long", "long long", f"{name}(a[i], b[i])"
    for name, dtype in NARROW.items():
        count, computed = 4 // dtype.itemsize, f"Computed<{name}>"
        yield f"widen {name}", name, computed, "widen(a[i])"
        yield f"narrow {name}", computed, name, f"narrow<{name}>(a[i])"
        yield f"unpack {name}", "unsigned", computed, f"unpack<{name}>(a[i / {count}], i % {count})"
        yield f"pack {name}", computed, "unsigned", f"pack<{name}>(a + i * {count})"
    for name in FLOATS:
        yield f"round {name}", "float", "float", "round_to_bf16(a[i])" if name == "bf16" else f"round_to<{name}>(a[i])"
    for real in ("float", "double"):
        yield f"{real} to 32", real, "int", "to_i32(a[i])"
        yield f"{real} to 64", real, "long long", "to_i64(a[i])"
    for helper in ("to_byte", "nearest_byte"):
        for sign in ("signed", "unsigned"):
            yield f"{helper} {sign}", "float", "int", f"{helper}<{sign} char>(a[i])"
    yield "magic_div", "long long", "long long", "magic_div((int)a[i], b[i])"
    yield "philox", "long long", "int", "philox(a[0], a[1], a[2], i)"


def kernel_text(name, source, result, element):
    symbol = name.replace(" ", "_")
    return f"""
__global__ void kernel_{symbol}(const {source} *a, const {source} *b, {result} *out, int count) {{
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < count) out[i] = {element};
}}
extern "C" int run_{symbol}(const {source} *a, const {source} *b, {result} *out, int count) {{
  cudaLaunchConfig_t config = {{}};
  config.gridDim = dim3(count / 256 + 1);
  config.blockDim = dim3(256);
  return cudaLaunchKernelEx(&config, kernel_{symbol}, a, b, out, count);
}}
"""


@pytest.fixture(scope="module")
def apply(request, tmp_path_factory):
    """apply(kernel, a, b) runs it; the result is like `a` unless `dtype` or `count` says otherwise."""
    folder, device = tmp_path_factory.mktemp("helpers"), "cuda" if request.config.getoption("--gpu") else "cpu"
    helpers = [path.read_text() for path in sorted((ROOT / "src/backend/device").glob("[1-4]*.cuh"))]
    (folder / "helpers.cu").write_text("\n".join(helpers + [kernel_text(*kernel) for kernel in kernels()]))
    toolchain = Toolchain(default_fusec(), folder, device, compiler_flags=["-O1"] if device == "cpu" else [])
    library = ctypes.CDLL(str(toolchain.build(folder / "helpers.cu")))

    def run(name, a, b=None, dtype=None, count=None):
        out = torch.empty(count or len(a), dtype=dtype or a.dtype, device=device)
        tensors = [a.contiguous().to(device), (a if b is None else b).contiguous().to(device), out]
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
        assert getattr(library, f"run_{name.replace(' ', '_')}")(*pointers, len(out)) == 0
        return out.cpu()

    return run


def assert_same(got, want, *inputs):
    """Equal, with the same signs of zero. Any NaN is as good as another."""
    if want.is_floating_point():
        got, want = got.double(), want.double()
        wrong = ~((got == want) & (got.signbit() == want.signbit()) | got.isnan() & want.isnan())
    else:
        wrong = got.long() != want.long()
    assert not wrong.any(), [tensor[wrong][:4].tolist() for tensor in (*inputs, got, want)]


def assert_close(got, exact, units, *inputs, smallest=F32.tiny * F32.eps):
    want = exact.float()
    error = ((got.double() - exact).abs() - smallest).clamp(min=0) / exact.abs() / F32.eps
    error[(got == want) | got.isnan() & want.isnan() | (exact.abs() < smallest) & (got.abs() <= smallest)] = 0
    excess = error.nan_to_num(math.inf) - units
    worst = excess.argmax()
    report = f"{error[worst]:.2f} units at {[x[worst].item() for x in inputs]}: {got[worst]}, not {exact[worst]}"
    print(report)
    assert excess[worst] <= 0, report


def specials():
    sizes = torch.tensor([0, 1e-45, 3e-42, F32.tiny, 1e-20, 0.5, 1, 2, 3, 7.5, 1e20, 1e38, F32.max, math.inf, math.nan])
    return torch.cat([sizes, -sizes])


def spread_floats():
    """Every exponent, and many values in the ranges where approximations hand over to each other."""
    every_exponent = torch.arange(-(2**31), 2**31, 8191).int().view(torch.float32)
    return torch.cat([specials(), every_exponent, *(torch.linspace(-end, end, 200001) for end in (1.5, 6, 104))])


def every_value(dtype):
    if dtype == torch.bool:
        return torch.tensor([0, 1, 1, 0, 1, 1, 0, 0]).bool()
    return torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


def computed(stored):
    return stored.float() if stored.is_floating_point() else stored if stored.dtype == torch.bool else stored.int()


def rounding_edges():
    """All values and ties of every narrow float lie on a grid of 2 ** 12 bit patterns. These are its neighbours too."""
    grid = torch.arange(-(2**31), 2**31, 2**12)
    return torch.cat([grid - 1, grid, grid + 1]).int().view(torch.float32)


@pytest.mark.parametrize("name", NARROW)
def test_every_stored_value_widens(apply, name):
    stored = every_value(NARROW[name])
    want = computed(stored)
    assert_same(apply(f"widen {name}", stored, dtype=want.dtype), want)
    assert_same(apply(f"unpack {name}", stored, dtype=want.dtype), want)


@pytest.mark.parametrize("name", NARROW)
def test_narrowing_rounds_saturates_or_wraps(apply, name):
    dtype = NARROW[name]
    if name in FLOATS:
        values, limit = rounding_edges(), torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
        want = values.clamp(-limit, limit).to(dtype)
        assert_same(apply(f"round {name}", values), want, values)
    else:
        values = every_value(dtype) if name == "bool" else torch.arange(-70000, 70000).int()
        want = values.to(dtype)
    assert_same(apply(f"narrow {name}", values, dtype=dtype), want, values)
    assert_same(apply(f"pack {name}", values, dtype=torch.int32, count=want.nbytes // 4).view(dtype), want, values)


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("real", ["float", "double"])
def test_floats_saturate_to_integers(apply, real, width):
    edges = torch.tensor([2.0**31 - 128, 2.0**31, 2.0**63 - 2.0**39, 2.0**63])
    values = torch.cat([specials(), edges, -edges]).to(getattr(torch, real))
    limit = 2 ** (width - 1)
    want = [0 if math.isnan(x) else int(min(max(x, -limit), limit - 1)) for x in values.tolist()]
    assert apply(f"{real} to {width}", values, dtype=getattr(torch, f"int{width}")).tolist() == want


@pytest.mark.parametrize(("sign", "low"), [("signed", -128), ("unsigned", 0)])
@pytest.mark.parametrize(("helper", "rounded"), [("to_byte", torch.trunc), ("nearest_byte", torch.round)])
def test_floats_saturate_to_bytes(apply, helper, rounded, sign, low):
    values = torch.cat([specials().float(), torch.arange(-300, 300, 0.25)])
    want = rounded(values).nan_to_num(0).clamp(low, low + 255).int()
    assert apply(f"{helper} {sign}", values, dtype=torch.int32).tolist() == want.tolist()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate(apply, name):
    reference, units = FUNCTIONS[name]
    x = spread_floats()
    got, exact = apply(name, x), reference(x.double())
    allowed = units + (0.6 * x.abs().nan_to_num().clamp(max=104) if name in EXPONENTIALS else 0)
    assert_close(got, exact, allowed, x, smallest=F32.tiny if name == "sigmoid" else F32.tiny * F32.eps)
    ends = (x == 0) | x.isinf()
    assert_same(got[ends], exact[ends], x[ends])


@pytest.mark.parametrize(
    ("name", "reference", "absolute", "relative"),
    [
        ("rough_sine", torch.sin, 2.0**-20, 2.0**-14),
        ("rough_cosine", torch.cos, 2.0**-20, 0),
        ("rough_logarithm", torch.log, 2.0**-22, 2.0**-21),
        ("rough_error_complement", torch.erfc, 1e-7, 1e-6),
    ],
)
def test_a_rough_function_keeps_its_bound(apply, name, reference, absolute, relative):
    x = torch.cat([spread_floats(), torch.linspace(-8, 8, 4001)])
    torch.testing.assert_close(
        apply(name, x).double(), reference(x.double()), atol=absolute, rtol=relative, equal_nan=True
    )


FRACTIONS = [-3.9, -0.75, 0.01, 1 / 2.4, 1.5, 2.2, 3.9]
POWERS = [("small_power", y) for y in FRACTIONS] + [("fast_power", y) for y in [*FRACTIONS, *range(-4, 5), 4.5, 77]]


@pytest.mark.parametrize(("helper", "power"), POWERS)
def test_a_fast_power_is_accurate(apply, helper, power):
    """C gives NaN for a signalling NaN to the power of 0, so these are quiet ones."""
    x = spread_floats() * 1
    y = torch.full_like(x, power)
    got, exact = apply(helper, x, y), x.double() ** y.double()
    assert_close(got, exact, torch.where(x.abs() < F32.tiny, 64, 10), x)
    ends = (x == 0) | (x == 1) | x.isinf()
    assert_same(got[ends], exact[ends], x[ends])


def test_exact_results_are_exact(apply):
    assert apply("cosine", torch.zeros(1)) == 1
    exponents = torch.arange(-149.0, 128.0)
    powers = torch.exp2(exponents.double()).float()
    assert_same(apply("power_of_two", exponents), powers, exponents)
    assert_same(apply("binary_logarithm", powers), exponents, powers)
    roots = (torch.arange(4096.0)[:, None] * torch.tensor([2.0**-60, 0.125, 1, 2.0**50])).flatten()
    assert_same(apply("square_root", roots * roots), roots)


@pytest.mark.parametrize(("name", "units"), [("divide", 0.51), ("fast_divide", 2)])
def test_division_is_accurate_over_the_whole_range(apply, name, units):
    bits = torch.randint(-(2**31), 2**31, (2, 1 << 19), generator=torch.Generator().manual_seed(0))
    a, b = torch.cat([bits.int().view(torch.float32), torch.cartesian_prod(specials(), specials()).T], 1)
    got, exact = apply(name, a, b), a.double() / b.double()
    # The last digits of a tiny dividend's remainder underflow, and the largest float may round to infinity.
    usual, inside = (a.abs() > 2.0**-100) & (exact.abs() > 2.0**-100), exact.abs() != F32.max
    assert_close(got[inside], exact[inside], 2, a[inside], b[inside], smallest=2 * F32.tiny * F32.eps)
    assert_close(got[usual & inside], exact[usual & inside], units, a[usual & inside], b[usual & inside])
    ends = (exact == 0) | exact.isinf()
    assert_same(got[ends], exact[ends], a[ends], b[ends])


def test_exact_quotients_are_exact(apply):
    quotient, divisor = torch.cartesian_prod(torch.arange(-300.0, 300.0) / 2, torch.arange(1.0, 1000.0)).T
    assert_same(apply("divide", quotient * divisor, divisor), quotient, divisor)


@pytest.mark.parametrize("name", EXACT)
def test_exact_operations_on_special_values(apply, name):
    a, b = torch.cartesian_prod(specials(), specials()).T
    got, want = apply(name, a, b), EXACT[name](a, b)
    assert_same(got + 0.0, want + 0.0, a, b)  # PyTorch does not order the two zeros


def test_float_floor_division_is_pythons(apply):
    values = torch.tensor([0, 0.1, 0.3, 1, 3, 7.5, 1000, math.inf, math.nan])
    a, b = torch.cartesian_prod(torch.cat([values, -values]), torch.cat([values, -values])).T
    assert_same(apply("float_floor_div", a, b), a // b, a, b)


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("name", INTEGER_OPERATIONS)
def test_integer_operations(apply, name, width):
    half = 2 ** (width - 1)
    values = torch.tensor([-half, 1 - half, -64, -7, -2, -1, 0, 1, 2, 3, 31, 32, 63, 64, 12345, half - 1])
    a, b = torch.cartesian_prod(values, values).T.to(getattr(torch, f"int{width}"))
    exact = [INTEGER_OPERATIONS[name](x, y, width) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert apply(f"{name}{width}", a, b).tolist() == [(x + half) % (2 * half) - half for x in exact]


def test_magic_division_at_the_edges_of_quotients(apply):
    top = 2**31 - 1
    divisors = [*range(1, 200), 50257, 2**30 - 1, 2**30, 2**30 + 1, top]
    n, d = torch.tensor([(n, d) for d in divisors for n in (0, d - 1, d, top // d * d - 1, top // d * d, top)]).T
    assert_same(apply("magic_div", n, (2**62 + d - 1) // d), n // d, n, d)


# The known answers that Random123 publishes for Philox4x32-10.
@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        ([0, 0], [0] * 4, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 2, [0xFFFFFFFF] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0xA4093822, 0x299F31D0],
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_published_words(apply, key, counter, words):
    got = apply("philox", torch.tensor(key + counter).int(), count=4)
    assert (got.long() & 0xFFFFFFFF).tolist() == words
