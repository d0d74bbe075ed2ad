"""Every example compiles for every GPU. nvcc is slow, so it builds a sample, each for one GPU in rotation."""

import re

import pytest
from corpus import EXAMPLES, sample

from harness.check import bound_flags
from harness.program import Program
from harness.toolchain import ROOT, run

ARCHITECTURES = ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_examples_build(arch, toolchain, tmp_path):
    for path in EXAMPLES:
        program = Program(path, ["--arch", arch])
        source = toolchain.emit(program, bound_flags(program))
        if path in sample(EXAMPLES, 4)[ARCHITECTURES.index(arch) :: len(ARCHITECTURES)]:
            run("nvcc", f"-arch={arch}", "-Werror", "all-warnings", "-cubin", source, "-o", tmp_path / "kernel.cubin")


def test_the_host_compiler_takes_every_device_helper(tmp_path):
    """`-cubin` and `-ptx` never run it, and it sees the helpers' declarations."""
    source = tmp_path / "helpers.cu"
    source.write_text("\n".join(path.read_text() for path in sorted((ROOT / "src/backend/device").glob("*.cuh"))))
    run("nvcc", "-arch=sm_90", "-c", source, "-o", tmp_path / "helpers.o")
    assert (tmp_path / "helpers.o").stat().st_size


@pytest.mark.parametrize("name", ["softmax", "rms_norm_quantize", "gradient_norm"])
def test_schedules_without_clusters_are_right(name, check):
    check(ROOT / f"examples/kernels/{name}.fus", "--arch", "sm_80")


def test_a_gpu_without_large_clusters_gets_smaller_ones(check, monkeypatch):
    monkeypatch.setenv("FUSEC_EMULATOR_CLUSTER", "8")
    check(
        """
# check: M=1 N=16384
# check: M=2 N=262144
fusion norm(x: bf16[M, N]) -> (y: bf16) { y = x * rsqrt(mean(x * x, -1, keepdim=True)) }""",
        also_bound=True,
    )


def test_gpus_with_as_many_threads_get_the_same_kernels(toolchain):
    def kernels(arch):
        text = toolchain.emit(Program(ROOT / "examples/kernels/layer_norm_backward.fus"), ["--arch", arch]).read_text()
        return re.findall(r'^extern "C" __global__.*?^}', text, re.M | re.S)

    assert kernels("sm_100") == kernels("sm_103") != kernels("sm_120")


def test_nvcc_starts_every_state_in_an_array_of_arrays(toolchain, tmp_path):
    """A product that started at zero would stay there, and nvcc would then drop the loads of its factors."""
    path = tmp_path / "product.fus"
    path.write_text("fusion f(x: i32[J, 24, 64], w: i32[4]) -> (y: i32) { y = prod(x[..., None] + w, 1) }\n")
    source = toolchain.emit(Program(path), ["--bind", "J=100000"])
    run("nvcc", "-arch=sm_90", "-ptx", source, "-o", tmp_path / "kernel.ptx")
    assert "y_2[4][4];" in source.read_text()
    loads = re.findall(r"ld\.global\S*", (tmp_path / "kernel.ptx").read_text().split(".entry")[1])
    assert set(loads) == {"ld.global.nc.v4.u32"}


@pytest.mark.parametrize(
    ("name", "arch", "flags", "helper"),
    [
        ("cross_entropy_in_place", "sm_100", ["--bind", "V=128256"], "await_mbarrier"),
        ("cross_entropy_in_place", "sm_120", ["--bind", "V=128256"], "await_mbarrier"),
        ("to_pixels", "sm_80", ["--bind", "H=512", "--bind", "W=512", "--schedule", "vector=16"], "IS_WHOLE_WARP"),
        ("nerf_encoding", "sm_89", [], "huge_angle_within_half_turn"),
    ],
)
def test_nvrtc_builds_the_helpers_of_large_sizes(name, arch, flags, helper, toolchain):
    source = toolchain.emit(Program(ROOT / f"examples/engines/{name}.fus"), ["--arch", arch, "--cubin", *flags])
    assert helper in source.read_text()
    [cubin] = source.parent.glob("*.cubin")
    assert cubin.read_bytes().startswith(b"\x7fELF")


def test_a_value_outside_all_loops_is_not_kept_in_vain(toolchain, tmp_path):
    source = toolchain.emit(Program(ROOT / "examples/engines/grouped_router.fus"))
    run("nvcc", "-arch=sm_90", "-Werror", "all-warnings", "-ptx", source, "-o", tmp_path / "kernel.ptx")
    assert ".entry grouped_router" in (tmp_path / "kernel.ptx").read_text()


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_ptxas_sees_no_negation_under_two_integer_extremes(arch, toolchain, tmp_path):
    """It would drop the sign when it joins the two into one instruction."""
    source = toolchain.emit(Program(ROOT / "tests/cases/negated_extremes.fus"), ["--arch", arch])
    run("nvcc", f"-arch={arch}", "-ptx", source, "-o", tmp_path / "kernel.ptx")
    for kernel in (tmp_path / "kernel.ptx").read_text().split(".entry ")[1:]:
        negations = set(re.findall(r"\bneg\.s\d+\s+(%\w+)", kernel))
        extremes = re.findall(r"\b(min|max)\.s\d+\s+(%\w+), (\S+), (\S+);", kernel)
        of_negations = {(kind, result) for kind, result, a, b in extremes if negations & {a, b}}
        operands = {(kind, operand) for kind, _, *pair in extremes for operand in pair}
        assert not of_negations & operands, kernel.partition("(")[0]


def test_ptxas_sees_no_sum_as_the_address_of_a_hinted_copy(toolchain, tmp_path):
    """With a uniform addend it would emit an illegal instruction."""
    program = Program(ROOT / "examples/attention/paged_attention.fus")
    source = toolchain.emit(program, program.fusions[0].bind_flags(program.fusions[0].launches("check")[0]))
    run("nvcc", "-arch=sm_90", "-ptx", source, "-o", tmp_path / "kernel.ptx")
    kernel = (tmp_path / "kernel.ptx").read_text().split(".entry ")[1]
    addresses = set(re.findall(r"cp\.async\S*cache_hint\S* \[(%\w+)\]", kernel))
    assert addresses
    assert addresses <= set(re.findall(r"\bor\.b32\s+(%\w+)", kernel))


@pytest.mark.parametrize("name", ["moe_top8", "grouped_router"])
def test_the_rounds_of_a_topk_hide_nothing(name, toolchain):
    """On an H100, hiding the keys makes a top 8 take 11% to 14% longer."""
    text = toolchain.emit(Program(ROOT / f"examples/engines/{name}.fus")).read_text()
    assert "max_value.add(" in text
    assert ".add(opaque(" not in text
