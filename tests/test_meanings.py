"""Text that PyTorch runs gives PyTorch's result, or a compile error. Python itself runs each text, on narrow types."""

import math
import re
import textwrap

import fusec
import numpy as np
import pytest
import torch

from harness.toolchain import default_fusec

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "i8": torch.int8, "u8": torch.uint8}
TYPES |= {"i16": torch.int16, "i32": torch.int32, "i64": torch.int64, "f8e4m3": torch.float8_e4m3fn}
SIZES = {"M": 4, "N": 6, "K": 5}
TENSORS = {
    "x": ("f32[M, N]", torch.arange(24).view(4, 6) / 4 - 2),
    "z": ("f32[M, N]", torch.arange(24).view(4, 6) % 5),
    "s": ("strided f32[M, N]", torch.arange(24).view(4, 6)),
    "v": ("f32[N]", [3, -1, 4, -1, 5, -9]),
    "h": ("bf16[N]", [0.1, -0.1, 1.5, -3, 0, 256]),
    "g": ("f16[N]", [0.1, -0.1, 65504, math.inf, 0, 1]),
    "e": ("f8e4m3[N]", [0.1, -0.1, 448, 1, 0, 2]),
    "q": ("i8[N]", [-128, -17, -1, 15, 120, 127]),
    "u": ("u8[N]", [0, 1, 15, 128, 240, 255]),
    "raw": ("u8[M, 4 * N]", torch.arange(96).view(4, 24) % 60),
    "b": ("i16[N]", [-16512, 16256, 16384, 0, -32768, 16448]),
    "ids": ("i64[K]", [1, 3, 1, 0, 1]),
    "two": ("i64[2]", [2, 0]),
    "at": ("i64[]", 2),
}

UPDATES = [
    "x.view(-1)[two] = 9",
    "flat = x.reshape(M * 2, N // 2); flat[two] = v[:3]",
    "x.flatten()[7:] *= 2",
    "x.T[1] = 7; y = x.sum(0)",
    "x.T[::2, 1:][1].neg_()",
    "x[1][2] = 8",
    "x[:2][two - 1] = v",
    "s[1:].t()[two] += 1",
    "s.unflatten(1, (2, -1))[:, 1].zero_()",
    "row = x[at]; row += 1; y = x * 1",
    "row = x[at]; x[at] = v; y = row * 1",
    "column = x[:, 1]; x += 1; y = column * 1",
    "even = x[:, ::2]; odd = x[:, 1::2]; x[:, ::2] = odd; x[:, 1::2] = even * 2",
    "x[0], x[1] = x[1], x[0]",
    "a, c = x.chunk(2, 1); a.mul_(2); c.sub_(a, alpha=3)",
    "a, c = x.split([1, M - 1]); c += a; y = a * 1",
    "a, c, d, f = x.unbind(0); d.copy_(a); a.fill_(2); y = d + f",
    "x.narrow(1, 1, 2).unsqueeze(0).clamp_(min=0).add_(1)",
    "x.detach().mul_(2); x.float().add_(1); x.contiguous().neg_()",
    "x.masked_fill_(z > 2, 0); z[z > 3] = 1",
    "x.addcmul_(z, v, value=0.5).addcdiv_(z, z * 0 + 2).lerp_(z, 0.5)",
    "x[1:].index_add_(0, two, z[:2]); z.T.index_copy_(0, two, x.T[:2])",
    "x.view(-1).index_add_(0, ids, v[:K]); y = x * 1",
    "F.relu(x[1], inplace=True); F.leaky_relu(v, 0.5, True); torch.relu_(z[0])",
    "x.view(torch.int32)[1] &= 0x7FFFFFFF",
    "bits = h.view(torch.int16); h *= 2; y = bits * 1",
    "raw.view(torch.float32)[two] = x[:2]",
    "x.view(torch.uint8)[1, 3::4] = 64",
    "for w, d in zip((x, v), (z, z[0])):\n  w -= 0.5 * d",
    "for w, d, k in zip([x], [z], [2]):\n  w.add_(d, alpha=k)",
    "for row in x.view(4, -1):\n  row *= row[1].clone()",
    "def bump(t, by):\n  t += by\nbump(x[1], v); bump(v, 1)",
    "def rebind(t):\n  t = t + 1\n  t *= 2\n  return t\ny = rebind(x)",
    "def first(t):\n  return t[0]\nfirst(x).zero_()",
    "def fill(items):\n  items[0] = items[0] + 1\n  items.append(items[1])\nw = [v, v]; fill(w); y = torch.stack(w)",
    "w = [x, z]; w[1] += 1; other = w; other += [x * 2]; y = torch.stack(w)",
    "a = x * 2; c = x * 3\nfor i in range(3):\n  a += c\n  a, c = c, a\ny = a - c",
    "flat = x.view(-1); target = flat; target[two] = 0",
    "a = x * 2; row = a[0]; a.view(-1)[1:] += 1; a[ids[:1]] = 5; y = a + row",
    "a = (x * 2).T.contiguous(); a[0] = 1; y = a",
    "a = (x @ z.T).reshape(-1); c = a.view(M, M); c[1] = 0; y = a",
    # These make new tensors.
    "a = x.clone(); a += 1; c = x[two]; c += 1; d = x.flip(0); d += 1; y = a + d",
    "a = x.roll(0, 0); a += 1; c = x.repeat(1, 1); c += 1; d = h.float(); d += 1; f = q.floor(); f += 1",
    "a = torch.cat([x]); a += 1; c = x + 0; c += 1; d = F.pad(x, (0, 0)); d += 1; f = x.tril(9); f += 1",
    # Repeated indices.
    "y = v[ids]; v[ids] = y / 2",
    "x[ids] += 1; z[ids] *= x[ids]",
    "y = x[ids].sum(1); x[ids] = x[ids].flip(1)",
    "x[ids, ids] -= 1; z[:, ids] *= 2",
    "x.view(-1)[ids] *= 3; z[[0, 2, 0]] += 1",
]

VALUES = [
    "y = (b & 0x7FFF).view(torch.bfloat16)",
    "y = (b ^ 0x8000).view(torch.bfloat16)",
    "y = (b >> 1).view(torch.int8)",
    "y = torch.where(h > 0, h, -h).view(torch.int16)",
    "y = h.abs().clamp(max=2).view(torch.int16)",
    "y = torch.minimum(q, q.flip(0)).view(torch.uint8)",
    "y = (h * 2).view(torch.int16)",
    "y = torch.stack([~u, ~(u >> 1), ~(u | 3), ~torch.zeros_like(u), u & ~1, u | ~15, ~(u // 2)])",
    "y = torch.stack([(q & 0xF0) >> 4, (q << 4).to(torch.int8) >> 4, ~q, q & 0xFF])",
    "y = torch.stack([h == 0.1, h > 0.1, -0.1 <= h, h.abs() != 0.1, g == 0.1, g < 1e5, e == 0.1])",
    "y = (v > 0).where(h > 0, g > 1)",
    "y = v[0].index_select(0, two[1:])",
    "y = torch.arange(-2.5, 5, 1.5, dtype=torch.int32)",
    "y = torch.arange(0.5, N, dtype=torch.int64)",
    "y = torch.cat([torch.tensor([]), x, v[:0]], 1)",
    "y = torch.stack([p.sum() for p in torch.arange(5).chunk(4)]) + torch.arange(5).chunk(4)[-1]",
    "y = v[: math.floor(2.5)] * math.pow(2, -1) + math.ceil(N / 4)",
    "y = torch.tensor([np.var(v), np.std(v, ddof=1), np.max(x), np.size(x)])",
    "y = np.repeat(v, 2)",
    "y = np.transpose(x, (1, 0)) + np.cumsum(x)[:4] + np.max(x, 1) + np.flip(x).T",
    "y = np.concatenate([x, z], None)",
]

REFUSED = [
    ("a = x; a += 1; y = x + a", "second name, on line 2.*clone"),
    ("a = x * 2; c = a\na[0] = 1\ny = c", "second name, on line 3.*clone"),
    ("a = c = x * 2; a += 1; y = c", "second name"),
    ("row = x[0]; row += 1\ny = x * 2", "input 'x' was updated through another name, on line 2.*clone"),
    ("for w in (x, z) { w += 1 }; y = x", "input 'x'.*clone"),
    ("y = bump(x) + x", "input 'x'.*clone"),
    ("a = x * 2; flat = a.T.reshape(-1); flat[0] = 1; y = a", "'reshape' at model.fus:2 makes a copy.*clone"),
    ("a = x * 2; c = a[:, 1:].flatten(); a += 1; y = c", "'flatten'"),
    ("a = x.T * 2; c = a.contiguous(); c += 1; y = a", "'contiguous'"),
    ("a = s.reshape(-1); a += 1; y = s", "'reshape'"),
    ("a = h * 2; c = a.to(bf16); c += 1; y = a", "'to'"),
    ("y = v.expand(M, N); y[0] = 1", "share memory.*clone"),
    ("y = q.clone(); y[:2].div_(2)", "cannot be written into"),
    ("y = (q << 4) >> 4", r"\.to\(i8\)"),
    ("y = stack([u << 4, u])[0] | 1; y >>= 4", r"\.to\(u8\)"),
    ("y = v[u]", "for a mask"),
    ("y = x[[two, two]]", "tuple of indices"),
    ("y = torch.rand(M, N)", "needs a seed"),
    ("y = randn(M, N, 7)", "needs a seed"),
    ("y = rand_like(x)", "needs a seed"),
    ("y = F.dropout(x, 0.1)", "needs a seed"),
    ("y = torch.range(0, 3)", "includes its end"),
    ("y = np.split(v, 2)[0]", "NumPy"),
    ("y = np.sum(x, ())", "NumPy"),
    ("y = np.exp(x, x)", "NumPy"),
    ("y = x.sigmoid()", "both a def and a method"),
    ("y = nonzero(v)", "there is no 'nonzero': a shape cannot depend on data"),
]


def mentioned(text):
    return [name for name in TENSORS if re.search(rf"(?<![.\w]){name}\b", text)]


def make_tensors(names):
    return {
        name: torch.as_tensor(TENSORS[name][1]).to(TYPES[TENSORS[name][0].split("[")[0].split()[-1]], copy=True)
        for name in names
    }


def with_braces(lines):
    depths = [len(line) - len(line.lstrip()) for line in [*lines, ""]]
    closed = [line + "\n}" * ((depths[i] - depths[i + 1]) // 2) for i, line in enumerate(lines)]
    return "\n".join(re.sub(":$", " {", line) for line in closed)


def as_fusion(number, text):
    """Every tensor is an output, so that the test sees both what is updated and what must not be."""
    names = mentioned(text)
    defs = "".join(re.findall(r"^def .*\n(?:  .*\n)+", text, re.M))
    params = [f"{name}: {TENSORS[name][0]}" for name in names] + ["sizes: f32[M, N, K]"]
    outputs = [*names, *["y: f64"] * bool(re.search(r"\by =", text))]
    body = with_braces(text.removeprefix(defs).splitlines())
    signature = f"f{number}({', '.join(params)}) -> ({', '.join(outputs)})"
    return f"{with_braces(defs.splitlines())}\nfusion {signature} {{\n{body}\n}}\n"


def run_in_python(text):
    tensors = make_tensors(mentioned(text))
    given = {name: x.numpy() for name, x in tensors.items()} if "np." in text else tensors
    scope = {"torch": torch, "F": torch.nn.functional, "np": np, "math": math, **SIZES, **given}
    exec(text, scope)
    return [*tensors.values(), *([torch.as_tensor(scope["y"])] if "y" in scope else [])]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEC", str(default_fusec()))
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "clang++")
    monkeypatch.setenv("CXXFLAGS", "-O0")

    def load_text(text, **options):
        (tmp_path / "model.fus").write_text(textwrap.dedent(text))
        return fusec.load(tmp_path / "model.fus", **options)

    return load_text


@pytest.mark.parametrize("bind", [{}, SIZES], ids=["general", "bound"])
@pytest.mark.parametrize("texts", [UPDATES, VALUES], ids=["updates", "values"])
def test_results_are_pytorchs(load, texts, bind):
    module = load("".join(as_fusion(*case) for case in enumerate(texts)), bind=bind)
    for number, text in enumerate(texts):
        results = module[f"f{number}"](**make_tensors(mentioned(text)), sizes=torch.empty(*SIZES.values()))
        for got, want in zip(results if isinstance(results, tuple) else [results], run_in_python(text), strict=True):
            torch.testing.assert_close(got.double(), want.double(), rtol=1e-6, atol=0, msg=f"{text}\n{got}\n{want}")


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_what_would_differ_is_refused(load, text, message):
    params = ", ".join(f"{name}: {declared}" for name, (declared, _) in TENSORS.items())
    defs = "def bump(t) { t += 1; return t }\ndef sigmoid(t) { return t }"
    with pytest.raises(fusec.CompileError, match=re.compile(rf"model\.fus:\d+:\d+: error: .*{message}", re.S)):
        load(f"fusion f({params}) -> (y: f32) {{\n{text}\n}}\n{defs}")


def test_chunks_that_pytorch_lacks_are_not_counted(load):
    f = load("fusion f(v: f32[N]) -> (y: f32) { y = v.chunk(4)[-1] }").f
    assert f(torch.arange(8.0)).tolist() == [6, 7]
    with pytest.raises(ValueError, match="fewer pieces"):
        f(torch.arange(5.0))


def test_an_index_outside_a_view_writes_nothing(load):
    f = load("fusion f(x: f32[6], ids: i64[K]) -> (x) { x[1:4][ids] = 1; x[4:5].index_add_(0, ids, ones(K)) }").f
    assert f(torch.zeros(6), torch.tensor([3, -4, -1, 1])).tolist() == [0, 0, 1, 1, 0, 0]


def test_small_weights_survive_beside_f8(load):
    f = load("fusion f(s: f32[M, S], v: f8e4m3[S, D]) -> (y: f32) { y = softmax(s, -1) @ v }").f
    for rows in (1, 16):
        assert f(torch.zeros(rows, 4096), torch.ones(4096, 8).to(torch.float8_e4m3fn)).unique().tolist() == [1]


def test_a_label_that_is_no_class_gives_nan(load):
    module = load("""
        fusion each(x: f32[B, C], t: i64[B]) -> (y: f32) { y = cross_entropy(x, t, reduction="none") }
        fusion weighted(x: f32[B, C], t: i64[B], w: f32[C]) -> (y: f32) { y = cross_entropy(x, t, w) }""")
    losses = module.each(torch.zeros(4, 2), torch.tensor([-1, 2, -100, 1]))
    torch.testing.assert_close(losses, torch.tensor([math.nan, math.nan, 0, math.log(2)]), equal_nan=True)
    assert module.weighted(torch.zeros(2, 2), torch.tensor([-1, 0]), torch.ones(2)).isnan()


def test_relu_passes_nan_on_at_every_batch_size(load):
    f = load("fusion f(a: bf16[M, 32], w: bf16[16, 32], b: bf16[16]) -> (y: bf16) { y = relu(linear(a, w, b)) }").f
    for rows in (1, 3, 16):
        a, w, b = (torch.randint(-2, 3, shape).bfloat16() for shape in [(rows, 32), (16, 32), (16,)])
        a[0, 0] = math.nan
        torch.testing.assert_close(f(a, w, b), torch.relu(a @ w.T + b), equal_nan=True, rtol=0, atol=0)


def test_nan_edges_sort_last(load):
    module = load("""
        fusion many(e: f32[E], x: f32[N]) -> (l: i64, r: i64) {
          l, r = searchsorted(e, x), searchsorted(e, x, right=True)
        }
        fusion one(e: f32[E], x: f32[1]) -> (l: i64) { l = searchsorted(e, x) }""")
    edges, x = np.float32([0, 1, 2, np.nan, np.nan]), np.float32([-5, 1, 1.5, 9, np.inf])
    assert [found.tolist() for found in module.many(edges, x)] == [
        np.searchsorted(edges, x, side).tolist() for side in ("left", "right")
    ]
    assert module.one(edges, x[1:2]).tolist() == [1]


@pytest.mark.parametrize("divisor", [2.0**-130, -(2.0**-149), 3.0, 3e38, 0.0, math.inf])
def test_any_divisor(load, divisor):
    module = load("""
        fusion plain(x: f32[M, N], s: f32) -> (y: f32) { y = x / s }
        fusion product(x: f32[M, N], w: f32[N, N], s: f32) -> (y: f32) { y = x @ w / s }""")
    x = torch.tensor([2.0**-100, 0, -(2.0**-30), 1, 3e38]).repeat(16, 4)
    for y in (module.plain(x, divisor), module.product(x, torch.eye(20), divisor)):
        torch.testing.assert_close(y, x / torch.tensor(divisor), rtol=3e-7, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("shape", [(7, 3), (5, 3000), (3000, 8), (1, 70000), (40000, 4)])
def test_variance_at_any_mean_and_size(load, shape):
    module = load("""
        fusion rows(x: f32[M, N]) -> (s: f32, m: f32) { s, m = std_mean(x, 1) }
        fusion columns(x: f32[M, N]) -> (s: f32, m: f32) { s, m = std_mean(x.T, 1) }
        fusion few(x: f32[M, N]) -> (s: f32, m: f32) { s, m = std_mean(x[:, :3], 1) }""")
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for mean, spread in [(1e4, 1), (1e6, 1), (0, 1e18), (1e30, 1e28), (0, 1e-25), (3, 1e3)]:
        x = noise * spread + mean
        for name, rows in (("rows", x), ("columns", x.T), ("few", x[:, :3])):
            if rows.shape[1] == 1:
                continue
            (s, m), (want_s, want_m) = module[name](x), torch.std_mean(rows.double(), 1)
            torch.testing.assert_close(s.double(), want_s, rtol=2e-6, atol=0)
            torch.testing.assert_close(m.double(), want_m, rtol=2e-7, atol=1e-6 * spread)
