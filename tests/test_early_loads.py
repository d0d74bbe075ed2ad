"""What a kernel fetches before its predecessor has ended. On the emulator those are real loads, between fences."""

PROGRAM = """
# check: N=37 K=264
# check: N=3 K=4104
# check: N=1 K=8
fusion two_layers(x: bf16[K], first: bf16[N, K], other: bf16[2 * N, K], second: bf16[K, N]) -> (y: f32, z: f32) {
  y = linear(relu(linear(x, first)), second)
  z = linear(x, other)[1:]
}
"""


def test_early_loads_stay_inside_their_tensors(check):
    check(PROGRAM, "--schedule", "overlap=3")


def test_only_weights_are_fetched_and_before_the_wait(compiled):
    code = compiled(PROGRAM, "--schedule", "overlap=3", "--bind", "N=4096", "--bind", "K=4096").read_text()
    kernels = [kernel.partition("wait_for_predecessor();") for kernel in code.split("__global__")[1:]]
    early = "".join(before for before, _, _ in kernels)
    assert all(f"touch_line(&{name}[" in early for name in ("first", "other", "second"))
    assert "touch_line(&x[" not in early
    assert not any("touch_line(" in after for _, _, after in kernels)


def test_a_product_sets_up_its_rings_and_asks_for_its_first_boxes_before_the_wait(compiled):
    text = "fusion f(x: bf16[32, 4096], w: bf16[4096, 4096]) -> (y: bf16) { y = silu(linear(x, w)) }"
    code = compiled(text, "--arch", "sm_90a", "--schedule", "overlap=3", "--schedule", "library=1").read_text()
    before, _, after = next(kernel for kernel in code.split("__global__")[1:] if "copy_box<" in kernel).partition(
        "wait_for_predecessor();"
    )
    assert all(call in before for call in ("release_successor()", "prefetch_box(w_map", "open_ring<"))
    assert "copy_box<" not in before
    assert "copy_box<" in after
