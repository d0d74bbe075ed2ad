"""What the scheduler makes of a program: its launches, and how its kernels use registers and shared memory."""

import json
import re
import subprocess

import pytest
from compiling import bind, first_variant

from harness.toolchain import ROOT


def kernels(source):
    return re.findall(r'^extern "C" __global__.*?^}', source.read_text(), re.M | re.S)


def assembler_report(source):
    command = ["nvcc", "-arch=sm_90", "-cubin", "-Xptxas", "-v", source, "-o", source.with_suffix(".cubin")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(
    ("name", "sizes", "launches"),
    [
        ("softmax", {"M": 512, "N": 262144}, 1),
        ("qk_norm_rope", {"T": 4096, "HQ": 32, "HK": 8, "R": 64}, 1),
        ("causal_conv1d_silu", {"B": 1024, "T": 1, "C": 4096}, 1),
        ("adam_8bit", {"B": 4096}, 1),
        ("partial_rope_in_place", {"T": 4096, "H": 32}, 1),
        ("quant_both_ways", {"A": 8, "B": 8}, 1),
        ("quant_mxfp4", {"M": 4096, "G": 128}, 1),
        ("cross_entropy_in_place", {"M": 4096, "V": 128256}, 1),
        ("merge_attention_states", {"T": 4, "H": 32, "D": 128}, 1),
        ("sink_softmax", {"H": 64, "T": 1024}, 1),
        ("splat_covariance", {"N": 2**20}, 1),
        ("packed_qk_rope", {"T": 4096}, 1),
        ("yee_in_place", {"D": 64, "H": 64, "W": 64}, 1),
        ("red_black", {"H": 512, "W": 512}, 1),
        ("conv_state_update", {"B": 64, "C": 4096}, 1),
        ("restrict_residual", {"D": 64, "H": 64, "W": 64}, 1),
        ("whitened_returns", {"B": 512, "T": 1024}, 1),
        ("mla_norm_rope", {"T": 4096}, 1),
        ("layer_norm_int4", {"M": 4096, "G": 48}, 1),
        ("sequence_logprob", {"B": 8, "T": 128, "V": 151936}, 2),
        ("router_balance", {"T": 65536}, 2),
        ("gated_norm_backward", {"M": 4096}, 2),
        ("layer_norm_backward", {"M": 4096, "N": 768}, 2),
        ("batch_norm_relu", {"B": 64, "H": 28, "W": 28, "C": 256}, 3),
    ],
)
def test_launches(compiled, name, sizes, launches):
    assert len(first_variant(compiled(name, *bind(**sizes)))["launches"]) == launches


@pytest.mark.parametrize(
    ("name", "sizes", "tensor"),
    [
        ("softmax", {"M": 2048, "N": 50257}, "x"),
        ("rms_norm_quantize", {"M": 4096, "N": 7168}, "x"),
        ("hadamard_rotate", {"M": 4096, "N": 4096}, "x"),
        ("quant_fp8_tiles", {"M": 1000, "N": 1000}, "w"),
        ("quant_int4_groups", {"M": 4096, "G": 64}, "w"),
        ("cast_transpose_dbias", {"M": 4096, "N": 4096}, "x"),
    ],
)
def test_an_input_is_loaded_once_and_in_whole_vectors(compiled, name, sizes, tensor):
    kernel = kernels(compiled(name, *bind(**sizes)))[0]
    assert re.findall(rf"load\w*<(\d+)>\({tensor}_in", kernel) == ["8"]


@pytest.mark.parametrize(
    ("name", "sizes", "vectors"),
    [
        ("yuv_to_rgb", {"B": 4, "H": 540, "W": 960}, 3),
        ("to_pixels", {"B": 4, "H": 512, "W": 512}, 3),
        ("splat_covariance", {"N": 2**20}, 9),
    ],
)
def test_interleaved_records_are_stored_in_whole_sectors(compiled, name, sizes, vectors):
    kernel = kernels(compiled(name, *bind(**sizes), "--schedule", "vector=16"))[0]
    by_whole_warps = kernel[kernel.index("IS_WHOLE_WARP") : kernel.index("else {")]
    assert re.findall(r"i < (\d+);[^}]*?copy_vector<\d+>", by_whole_warps.split("__syncwarp")[1]) == [str(vectors)]
    assert not re.search(r"store\w*<\d+>", kernel[: kernel.index("IS_WHOLE_WARP")])


@pytest.mark.parametrize(("slots", "width", "launches"), [(64, 4096, 1), (8192, 4096, 2), (8192, 1, 2)])
def test_wide_rows_are_updated_through_indices_without_a_copy(compiled, slots, width, launches):
    source = "fusion f(x: f32[100000, D], ids: i64[B]) -> (x) { x[ids] = sin(x[ids]) }"
    variant = first_variant(compiled(source, *bind(B=slots, D=width)))
    assert len(variant["launches"]) == launches
    assert int(variant["workspace_bytes"]) <= 100000 * 8


def test_an_entropy_takes_no_second_pass(compiled):
    kernel = kernels(compiled("policy_loss", *bind(M=2048, V=151936)))[0]
    assert re.findall(r"^ *([A-Za-z]+)\w*<float> (?!peak)", kernel, re.M) == ["OnlineSums"]


def test_a_constant_table_is_read_and_not_searched(compiled):
    kernel = kernels(compiled("dequant_mxfp4", *bind(E=2, N=512, G=8)))[0]
    assert kernel.count("static const float table[16]") == 1
    assert "?" not in kernel


def test_a_long_row_is_stored_in_the_pass_that_sums_it(compiled):
    kernel = kernels(compiled("sample_latents", *bind(B=64, C=16, P=65536)))[0]
    assert kernel.count("for (int chunk") == 1


@pytest.mark.parametrize(
    ("signature", "body", "launches"),
    [
        ("x: f32[33554432]", "cumsum(x, 0)", 3),
        ("x: f32[4096, 8192]", "cumsum(x, 1)", 1),
        ("x: f32[4, 8192, 1024]", "cumsum(x, 1)", 3),
    ],
)
def test_only_a_few_long_running_sums_run_in_stretches(compiled, signature, body, launches):
    source = compiled(f"fusion f({signature}) -> (y: f32) {{ y = {body} }}")
    assert len(first_variant(source)["launches"]) == launches


def test_a_wide_window_is_one_thread_s_work(compiled):
    source = compiled("fusion f(x: f32[512, 512]) -> (y: f32) { y = x.unfold(0, 9, 1).unfold(1, 9, 1).sum((2, 3)) }")
    assert "merge_columns" not in source.read_text()


def test_a_separable_filter_stores_no_more_than_one_image(compiled):
    source = compiled(
        "fusion f(x: f32[512, 512], w: f32[13]) -> (y: f32) {"
        "  y = sum(sum(x.unfold(1, 13, 1) * w, -1).unfold(0, 13, 1) * w, -1) }"
    )
    assert int(first_variant(source)["workspace_bytes"]) <= 4 * 512 * 512


def test_a_transposed_norm_of_long_rows_loads_whole_vectors(compiled):
    program = "fusion f(x: bf16[64, 1152, 1024]) -> (y: bf16) { y = layer_norm(x.mT, (1152,)) }"
    assert set(re.findall(r"load\w*<(\d+)>", kernels(compiled(program))[0])) in ({"4"}, {"8"})
    assert set(re.findall(r"load\w*<(\d+)>", kernels(compiled(program, "--schedule", "vector=16"))[0])) == {"8"}


def test_means_and_variances_are_merged_together(compiled):
    assert "Region" not in kernels(compiled("batch_norm_relu", *bind(B=64, H=28, W=28, C=256)))[1]


def test_stencils_of_one_input_share_their_threads(compiled):
    assert "Region" not in kernels(compiled("project_in_place", *bind(H=4096, W=4096)))[0]


def test_a_butterfly_before_a_column_sum_stays_short(compiled):
    source = compiled((ROOT / "tests/cases/one_pass.fus").read_text())
    assert max(kernel.count("\n") for kernel in kernels(source)) < 2000


def test_a_costly_value_is_computed_once_for_all_passes(compiled):
    kernel = kernels(compiled("sink_softmax", *bind(H=64, T=1000)))[0]
    assert kernel.count("hyperbolic_tangent(") == 1


def test_the_widest_vocabularies_are_read_once(compiled):
    kernel = kernels(compiled("penalize_min_p", *bind(B=512, V=151936)))[0]
    assert len(re.findall(r"load\w*<\d+>\(logits_in", kernel)) == 1


def test_a_cluster_fences_only_what_another_block_overwrites(compiled):
    assert "finish_loads" not in compiled("kl_distill", *bind(M=512, V=128256)).read_text()
    assert "finish_loads" in kernels(compiled("cross_entropy_in_place", *bind(M=512, V=128256)))[0]


def test_a_small_operand_does_not_narrow_the_guard(compiled):
    assert "M %" not in first_variant(compiled("kl_distill", *bind(V=32000)))["when"]


def test_loads_cannot_move_above_a_dependent_launch_s_wait(compiled):
    waiting = [kernel for kernel in kernels(compiled("batch_norm_relu")) if "wait_for_predecessor" in kernel]
    assert waiting
    assert not any("__restrict__" in kernel for kernel in waiting)


def test_a_choice_between_two_loads_stays_in_registers(compiled):
    report = assembler_report(compiled("lattice_boltzmann", *bind(W=4096)))
    assert set(re.findall(r"(\d+) bytes stack frame", report)) == {"0"}


def test_a_choice_by_position_stays_in_registers(compiled):
    flags = ["--schedule", "repeat=4", "--schedule", "threads=256"]
    report = assembler_report(compiled("smoothed_cross_entropy", *bind(M=2048, V=128256), *flags))
    assert set(re.findall(r"(\d+) bytes stack frame", report)) == {"0"}


def test_many_exchanges_share_their_shared_memory(compiled):
    program = "fusion best(x: f32[M, 8000]) -> (v: f32, i: i64) { v, i = topk(x, 16, -1) }"
    assert max(kernel.count("SHARED(") for kernel in kernels(compiled(program))) == 2


def test_a_class_token_leaves_the_patches_their_vectors(compiled):
    program = """fusion tokens(x: bf16[B, 768, 256], token: bf16[768]) -> (y: bf16) {
      y = layer_norm(cat((token.expand(B, 1, 768), x.transpose(1, 2)), 1), (768,))
    }"""
    assert re.search(r"load\w*<[48]>\(x_in", kernels(compiled(program, *bind(B=256)))[0])
    assert re.search(r"load\w*<8>\(x_in", kernels(compiled(program, *bind(B=256), "--schedule", "vector=16"))[0])


def test_two_small_products_take_one_launch(compiled):
    program = "fusion dct(x: f32[B, 8, 8], d: f32[8, 8]) -> (y: f32) { y = d @ x @ d.T }"
    assert len(first_variant(compiled(program, *bind(B=500000)))["launches"]) == 1


@pytest.mark.parametrize(("dtype", "vectors"), [("f16", 4), ("f32", 8)])
def test_a_record_s_thread_loads_its_block_once(compiled, dtype, vectors):
    program = (ROOT / "examples/engines/quant_q4_0.fus").read_text().replace("x: f16", f"x: {dtype}")
    assert len(re.findall(r"load\w*<\d+>\(x_in", kernels(compiled(program))[0])) == vectors


def test_a_row_is_not_reduced_again_for_each_of_its_elements(compiled):
    source = compiled((ROOT / "tests/cases/rows_read_out_of_step.fus").read_text())
    for fusion in json.loads(source.with_suffix(".json").read_text())["fusions"]:
        assert len(fusion["variants"][0]["launches"]) > 1, fusion["name"]


@pytest.mark.parametrize(
    ("results", "width", "launches"), [(2, 50257, 1), (16, 50257, 1), (16, 128256, 1), (17, 50257, 2), (64, 128256, 2)]
)
def test_a_row_keeps_its_vectors_however_many_results_share_its_reduction(compiled, results, launches, width):
    program = f"""fusion picked(x: bf16[1024, {width}], ids: i32[1024, {results}]) -> (y: f32) {{
      y = gather(x, -1, ids) - logsumexp(x, -1, keepdim=True)
    }}"""
    source = compiled(program, "--schedule", "vector=16")
    assert len(first_variant(source)["launches"]) == launches
    assert re.search(r"Vector<bf16, 8> x_in", kernels(source)[0])


@pytest.mark.parametrize(
    "results",
    [
        "cat([scale, (x / scale).view(M, 32, 4).sum(-1)], -1)",
        "(x[:, None, :] > arange(20)[:, None]).float().sum(-1) / x.abs().sum(-1, keepdim=True)",
    ],
)
def test_many_results_that_need_the_row_stay_with_its_reduction(compiled, results):
    program = f"""fusion summary(x: bf16[M, 128]) -> (y: f32) {{
      scale = x.abs().amax(-1, keepdim=True)
      y = {results}
    }}"""
    assert len(first_variant(compiled(program))["launches"]) == 1


def test_a_stencil_of_a_stencil_is_one_launch_over_a_large_image(compiled):
    source = compiled((ROOT / "tests/cases/stencil_borders.fus").read_text(), *bind(H=2048, W=2048))
    for fusion in json.loads(source.with_suffix(".json").read_text())["fusions"]:
        assert len(fusion["variants"][0]["launches"]) == 1


def test_an_index_made_of_ranges_keeps_its_vectors(compiled):
    source = "fusion f(x: f32[4000]) -> (y: f32) { y = x[arange(20)[:, None] * 160 + arange(400)].roll(4, 1) }"
    assert set(re.findall(r"load<(\d+)>", kernels(compiled(source, "--schedule", "vector=16"))[0])) == {"4"}


FEW_LONG_ROWS = """
# check: M=2 N=600000
# check: M=2 N=5000
fusion standardize(x: bf16[M, N]) -> (y: bf16) { y = (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True) }"""


def test_a_few_long_rows_are_spread_over_the_gpu(check, compiled):
    check(FEW_LONG_ROWS, also_bound=True)
    launches = first_variant(compiled(FEW_LONG_ROWS, *bind(M=2, N=2**22)))["launches"]
    assert int(launches[0]["grid"][0]) >= 132
    assert int(launches[-1]["grid"][0]) >= 132
    assert len(first_variant(compiled(FEW_LONG_ROWS, *bind(M=64, N=2**22)))["launches"]) == 1


def test_a_masked_row_is_read_only_as_far_as_its_length(compiled):
    source = """fusion f(x: bf16[4096, S], length: i32[4096, 1]) -> (y: f32) {
      y = sum(where(arange(S) < length, x, 0.0), -1)
    }"""
    for flags, ends_turns in [
        ([], r"if \(\w+ < index\) {\s*Vector"),
        (bind(S=2**16), r"int (\w+) = [^;]*index[^;]*;[^;]*for \([^;]*; chunk_x < [^;]*\1"),
    ]:
        [kernel, *_] = kernels(compiled(source, *flags))
        assert re.search(r" index = [^;]*length_in\[0\];", kernel)
        assert re.search(ends_turns, kernel)
        assert re.search(r"if \(.* < index\)[\s{]*load<8>", kernel)
