"""A prompt whose scores would not fit on the GPU."""

import pytest
import torch

from harness.launcher import Launcher, pointer_to
from harness.program import Program
from harness.toolchain import ROOT, Toolchain, default_fusec

SIZES = {"B": 1, "H": 2, "G": 4, "T": 131072, "D": 128}


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_causal_prompt_of_131072_tokens(tmp_path, arch):
    if arch == "sm_90a" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    toolchain = Toolchain(default_fusec(), tmp_path, "cuda")
    program = Program(ROOT / "examples/attention/causal_attention.fus", ["--arch", arch])
    [fusion] = program.fusions
    launcher = Launcher(fusion, toolchain.build(toolchain.emit(program, fusion.bind_flags(SIZES))), SIZES)
    _, workspace_bytes = launcher.query()
    assert workspace_bytes < 64e6

    q, k, v = (torch.randn(fusion.shape(param, SIZES), device="cuda").bfloat16() for param in fusion.tensors)
    y = torch.full_like(q, torch.nan)
    workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device="cuda")
    launcher.prepare(dict(zip("qkvy", map(pointer_to, (q, k, v, y)), strict=True)), workspace.data_ptr())()
    assert y.isfinite().all()
    for row in [0, 1, 127, 128, 4097, 65535, 65536, 100003, 131071]:
        queries = q[0, :, row].view(SIZES["H"], SIZES["G"], -1).double()
        weights = (queries @ k[0, :, : row + 1].double().mT / SIZES["D"] ** 0.5).softmax(-1)
        want = (weights @ v[0, :, : row + 1].double()).flatten(0, 1)
        assert (y[0, :, row] - want).abs().max() < 0.03 * want.square().mean().sqrt(), row
