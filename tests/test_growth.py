"""Large programs compile into little: caches are not copied, and like tensors and layers share their kernels."""

import json
import subprocess

import fusec
import pytest
import torch

from harness.toolchain import default_fusec


def manifest_of(source):
    return json.loads(source.with_suffix(".json").read_text())["fusions"][0]


def kernel_count(source):
    return source.read_text().count("__global__")


def stacked_cache(rows):
    return f"""
# check: B=3
# data: slots=unique({rows}) reads=randint(0,{rows})
fusion layers(cache: f32[3, {rows}, 40], x: f32[B, 40], slots: i64[B], reads: i64[B, 5]) -> (cache, y: f32) {{
  y = x
  for layer in range(3) {{
    cache[layer, slots] = y
    y = cache[layer][reads].sum(1) / 4
  }}
}}"""


def test_each_layer_reads_the_rows_that_it_appended(check):
    check(stacked_cache(6), also_bound=True)


def test_a_stacked_cache_is_not_copied(compiled):
    variants = manifest_of(compiled(stacked_cache(2**20), "--bind", "B=4"))["variants"]
    assert max(int(variant["workspace_bytes"]) for variant in variants) < 2**16


def test_a_version_is_read_before_the_next_update_overwrites_it(check):
    check("""
# check: N=7 D=40
# check: N=300 D=64
fusion steps(state: f32[N, D]) -> (state, first: f32, second: f32) {
  state[0] += 1
  first = state.sum(0)
  state[0] *= first
  second = state.flip(0).sum(0) + state[0]
}""")


def residual_layers(count):
    return f"""
# check: B=2
fusion layers(x: f32[B, 64], up: f32[{count}, 96, 64], down: f32[{count}, 64, 96]) -> (y: f32) {{
  y = x
  for layer in range({count}) {{
    y = y + linear(tanh(linear(rms_norm(y, (64,)), up[layer]) / 8), down[layer]) / 8
  }}
}}"""


def test_a_residual_stream_passes_through_every_layer(check):
    check(residual_layers(14), "--bind", "B=2")


def test_layers_share_their_kernels(compiled):
    few = kernel_count(compiled(residual_layers(20), "--bind", "B=1"))
    assert kernel_count(compiled(residual_layers(80), "--bind", "B=1")) <= few + 2


def sizes_line(count, sizes):
    return "# check: " + " ".join(f"N{i}={sizes[i % len(sizes)]}" for i in range(count))


def clipped_descent(count, prefix=""):
    """Some lengths allow vectors and some do not, so one launch takes several of the kernels."""
    params = ", ".join(f"p{i}: f32[N{i}], g{i}: {prefix}bf16[N{i}]" for i in range(count))
    weights, gradients = (", ".join(f"{name}{i}" for i in range(count)) for name in "pg")
    return f"""
{sizes_line(count, [64, 7, 40000, 1, 1001])}
{sizes_line(count, [8, 0, 33])}
fusion descend({params}) -> ({weights}, total: f32) {{
  total = 0.0
  for g in ({gradients}) {{ total = total + sum(g * g) }}
  for p, g in zip(({weights}), ({gradients})) {{ p -= g * rsqrt(total + 1) }}
}}"""


@pytest.mark.parametrize("prefix", ["", "strided "])
def test_each_unrelated_tensor_chooses_its_own_kernel(check, prefix):
    check(clipped_descent(9, prefix))


def test_unrelated_tensors_do_not_multiply_variants(compiled):
    source = compiled(clipped_descent(100))
    assert len(manifest_of(source)["variants"]) == 2
    assert kernel_count(source) < 40


def test_reductions_of_split_reductions_choose_their_own_kernels(check):
    """The second reduction's guard then depends on how many parts the first one leaves."""
    params = ", ".join(f"x{i}: f32[N{i}]" for i in range(7))
    outputs = ", ".join(f"x{i}" for i in range(7))
    check(f"""
{sizes_line(7, [5, 8])} P=700 C=31
fusion entropy({params}, v: f32[P], w: f32[P, C]) -> ({outputs}, h: f32) {{
  for x in ({outputs}) {{ x += 1 }}
  scores = v @ w / 16
  h = sum(softmax(scores, -1) * scores)
}}""")


def joined(count, tail=""):
    params = ", ".join(f"x{i}: f16[N{i}, 3]" for i in range(count))
    pieces = ", ".join(f"x{i}" for i in range(count))
    return f"{sizes_line(count, [8, 0, 5, 300])}\nfusion join({params}) -> (y: f16) {{ y = cat(({pieces})){tail} }}"


@pytest.mark.parametrize("tail", ["", ".flip(0) * 2", ".cumsum(1)"])
def test_pieces_of_unknown_lengths_are_written_one_by_one(check, tail):
    check(joined(12, tail))


def test_pieces_share_their_kernels(compiled):
    assert kernel_count(compiled(joined(100))) <= 8


def test_many_long_pieces_are_stacked_one_by_one(check):
    check("""
# check: N=300
fusion powers(x: f32[N]) -> (y: f32) {
  pieces = []
  for i in range(30) { pieces.append(x.roll(i) + i) }
  y = stack(pieces)
}""")


def test_the_levels_of_a_pyramid_are_stored(check, compiled):
    source = """
# check: H=70 W=131
fusion pyramid(x: f32[2, H, W]) -> (y: f32) {
  y = x
  for level in range(6) {
    p = pad(y, (1, 1, 1, 1), mode="replicate")
    y = (p[:, :-2:2, 1:-1:2] + p[:, 1:-1:2, :-2:2] + p[:, 2::2, 2::2]) / 3
  }
}"""
    check(source)
    assert compiled(source).read_text().count("\n") < 10000


def test_python_calls_a_fusion_with_more_arguments_than_ctypes_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEC", str(default_fusec()))
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CXXFLAGS", "-O0")
    params = ", ".join(f"x{i}: f32[3]" for i in range(1100))
    (tmp_path / "model.fus").write_text(f"fusion ends({params}) -> (y: f32) {{ y = x1 + 2 * x1099 }}")
    inputs = [torch.full((3,), float(i)) for i in range(1100)]
    assert fusec.load(tmp_path / "model.fus").ends(*inputs).tolist() == [2199.0] * 3


def test_memory_is_freed_between_fusions(tmp_path):
    def peak_kibibytes(count):
        fusion = "fusion f{}(x: bf16[M, N]) -> (y: bf16, z: f32) {{ y = softmax(x, -1); z = y.sum(0) }}\n"
        (tmp_path / "model.fus").write_text("".join(fusion.format(i) for i in range(count)))
        command = ["time", "-f%M", default_fusec(), tmp_path / "model.fus", "--explain"]
        return int(subprocess.run(command, capture_output=True, text=True, check=True).stderr)

    assert peak_kibibytes(20) < 4 * peak_kibibytes(1)


def test_layers_that_split_their_sums_have_plain_addresses(compiled):
    source = """
fusion layers(x: f32[64], tables: f32[40, 65536, 64]) -> (y: f32) {
  y = x
  for layer in range(40) { y = y + sin(tables[layer] * y).sum(0) * cos(tables[layer] + y).amax(0) }
}"""
    variants = manifest_of(compiled(source))["variants"]
    arguments = [a["value"] for variant in variants for launch in variant["launches"] for a in launch["args"]]
    offsets = [value.removeprefix("workspace + ") for value in arguments if value.startswith("workspace + ")]
    assert offsets
    assert all(offset.isdigit() for offset in offsets)


def test_a_wide_window_over_scrambled_indices_fits_in_memory(check):
    check("""
# check: S=2 E=3 H=23 T=4
fusion pooled(x: f32[S, E, H, T]) -> (y: f32) {
  v = x.clone()
  w = v.reshape(-1, T)[131:-1:3].unflatten(0, (-1, 2)).chunk(2, 2)[1]
  w.index_copy_(1, arange(w.size(1)).flip(0), w.abs())
  w = v.view(-1)[80:]
  w[w < w.flip(-1)] = 3
  y = pad(v, (3, 3, 3, 3)).unfold(-2, 7, 2).unfold(-2, 7, 1).amax((-2, -1))
}""")
