"""The emulator runs right kernels as the hardware would, and catches each planted fault."""

import functools
import os
import shlex
import subprocess

import pytest

from harness.toolchain import ROOT, default_fusec, run

ORDERS = ["forward", "reverse", "shuffled"]
BUILDS = {
    "plain": ("-O1",),
    "sanitized": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "portable": ("-DFUSEC_EMULATOR_UCONTEXT",),
}
CLUSTER_SUMS = [sum(range(1024))] * 16 + [sum(range(1024, 2048))] * 16
LANES = range(32)
VOTES = sum(1 << lane for lane in LANES if lane % 3 == 0)
RESULTS = {
    "warp_operations": [
        *(lane ^ 5 for lane in LANES),
        *(lane - 3 if lane % 8 >= 3 else lane for lane in LANES),
        *(lane + 3 if lane % 16 < 13 else lane for lane in LANES),
        *(lane // 4 * 4 + 2 for lane in LANES),
        *(VOTES & (0xFFFF if lane < 16 else 0xFFFF0000) for lane in LANES),
        *range(2, 20),
        *[-1, -1],  # from lanes that have exited
    ],
    "cluster_sum": CLUSTER_SUMS,
    "stale_shared": [-1, -1],
    "early_exit": [35, 35],
    "remote_write": [7],
    "timely_wait": [3],
    "dynamic_shared": [1],
}
FAULTS = {
    "divergent_barrier": "divergent __syncthreads",
    "partial_shuffle": "deadlock: 16 threads wait for lanes of their warp, 16 at __syncthreads",
    "mixed_operations": "different operations",
    "outside_mask": "lane 1 is not in its mask",
    "misaligned": "misaligned 16-byte access",
    "wait_only": "before arriving",
    "arrive_twice": "arrives twice",
    "remote_before_start": "may not have started",
    "remote_after_exit": "exit",
    "remote_outside": "the cluster has no block",
    "lost_remote_store": "and 4 at an mbarrier",
    "remote_store_without_cluster": "a remote store needs a cluster",
    "late_wait": "before it waits for its predecessor",
    "no_wait": "never waits for its predecessor",
    "empty_grid": "the grid is empty or too large",
    "tall_grid": "the grid is empty or too large",
    "large_block": "the block is empty or too large",
    "large_cluster": "larger than the device and the kernel allow",
    "ragged_cluster": "does not divide the grid",
    "large_static": "too much shared memory",
    "large_dynamic": "more shared memory than the kernel has opted in to",
}


def compile_cpp(*arguments):
    flags = shlex.split(run(default_fusec(), "--cpu-flags"))
    run("c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", *flags, "-x", "c++", *arguments)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """play(*scenes, build=, ORDER=) runs scenes of emulator/scenes.cu, with the emulator's settings."""
    folder = tmp_path_factory.mktemp("scenes")
    parts = [*sorted(ROOT.glob("src/backend/device/1*.cuh")), ROOT / "tests/emulator/scenes.cu"]
    (folder / "scenes.cu").write_text("\n".join(part.read_text() for part in parts))

    @functools.cache
    def program(build):
        compile_cpp(*BUILDS[build], "-pthread", folder / "scenes.cu", "-o", folder / build)
        return folder / build

    def start(*scenes, build="plain", **settings):
        environment = {"PATH": os.environ["PATH"]} | {f"FUSEC_EMULATOR_{k}": str(v) for k, v in settings.items()}
        command = [program(build), *scenes]
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60, check=False)

    return start


def outputs(done):
    assert (done.returncode, done.stderr) == (0, "")
    return [[int(word) for word in line.split()] for line in done.stdout.splitlines()]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("build", BUILDS)
def test_right_kernels_give_their_results_side_by_side(play, build, order):
    found = outputs(play(*RESULTS, build=build, ORDER=order))
    assert {name: got[: len(RESULTS[name])] for name, got in zip(RESULTS, found, strict=True)} == RESULTS


def test_host_threads_launch_one_kernel_at_once(play):
    assert [got[:32] for got in outputs(play(*["cluster_sum"] * 6))] == [CLUSTER_SUMS] * 6


@pytest.mark.parametrize("scene", FAULTS)
def test_planted_fault_fails_the_launch(play, scene):
    for build, order in zip(BUILDS, ORDERS, strict=True):
        done = play(scene, build=build, ORDER=order)
        assert done.returncode == 1
        assert FAULTS[scene] in done.stderr
        assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(("scene", "report"), [("past_shared", "heap-buffer"), ("past_local", "stack-buffer")])
def test_address_sanitizer_sees_overruns(play, scene, report):
    assert f"{report}-overflow" in play(scene, build="sanitized").stderr


def test_orders(play):
    def visits(**settings):
        return outputs(play("visit", **settings))[0][1:25]

    assert visits() == list(range(24))
    assert visits(ORDER="reverse") == list(reversed(range(24)))
    shuffled = visits(ORDER="shuffled", SEED=1)
    assert sorted(shuffled) == list(range(24))
    assert visits(ORDER="shuffled", SEED=1) == shuffled != visits(ORDER="shuffled", SEED=2)
    assert "must be forward, reverse or shuffled" in play("visit", ORDER="backward").stderr


def test_reverse_order_shows_a_missing_barrier(play):
    assert [outputs(play("missing_barrier", ORDER=order))[0][0] for order in ("forward", "reverse")] == [7, -1]


@pytest.mark.parametrize("scene", ["remote_write", "timely_wait"])
def test_older_device_lacks_newer_launches(play, scene):
    assert "need sm_90" in play(scene, ARCH=80).stderr


def test_matrix_product_and_a_second_file_link_and_run(tmp_path):
    (tmp_path / "other.cu").write_text("void wait() { __syncthreads(); }\n")
    compile_cpp(ROOT / "tests/emulator/product.cu", tmp_path / "other.cu", "-o", tmp_path / "product")
    assert run(tmp_path / "product") == ""


def test_c99_can_use_the_runtime(tmp_path):
    (tmp_path / "main.c").write_text("""
        #include <cuda_runtime.h>
        int main(void) {
          void *memory;
          unsigned char bytes[2];
          if (cudaMalloc(&memory, 2) || cudaMemset(memory, 7, 1)) return 1;
          if (cudaMemcpy(bytes, memory, 2, cudaMemcpyDeviceToHost)) return 1;
          return (size_t)memory % 256 || bytes[0] != 7 || bytes[1] != 0xff || cudaFree(memory);
        }
    """)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'emulator'}"]
    run("cc", *flags, tmp_path / "main.c", "-o", tmp_path / "main")
    assert run(tmp_path / "main") == ""
