"""Prints a table of the engine's steps on this GPU, beside torch.compile's and the memory limit."""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench.graphs import microseconds_in_a_graph
from bench.llama import peer
from bench.llama.shapes import SHAPES, STEPS, VOCABULARY
from harness.toolchain import ROOT, default_fusec

BUILDS = [("1B", 16), ("8B", 16), ("8B", 4)]


def build(out: Path, name: str, bits: int) -> Path:
    folder = out.resolve() / f"{name}-{bits}"
    folder.mkdir(parents=True, exist_ok=True)
    keys = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim intermediate_size"
    config = dict(zip(keys.split(), SHAPES[name], strict=True)) | {"vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llama", "dtype": "bfloat16"}))
    settings = [f"FUSEC={default_fusec()}", f"MODEL={folder}", f"OUT={folder}", f"BITS={bits}"]
    subprocess.run(["make", "-sj4", "-C", ROOT / "examples/llama", *settings, folder / "time_steps"], check=True)
    return folder


def copied_bytes_per_microsecond() -> float:
    source = torch.zeros(2**31, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return (
        2
        * source.nbytes
        / microseconds_in_a_graph(lambda: torch.bitwise_not(source.view(torch.int64), out=target.view(torch.int64)))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/bench-llama")
    parser.add_argument("--no-peer", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    with ThreadPoolExecutor() as pool:
        folders = list(pool.map(lambda each: build(options.out, *each), BUILDS))
    rate = copied_bytes_per_microsecond()
    print(f"{torch.cuda.get_device_name()} copies at {rate / 1000:,.0f} GB/s\n")
    print("| Step | fusec, µs | torch.compile, µs | Lead | The memory limit, µs | Share of it |\n|---|" + "--:|" * 5)
    for (name, bits), folder in zip(BUILDS, folders, strict=True):
        torch.cuda.empty_cache()
        steps = [f"{step.requests}:{step.tokens}" for step in STEPS.values()]
        lines = subprocess.check_output([str(folder / "time_steps"), str(folder), *steps]).splitlines()
        for (title, step), line in zip(STEPS.items(), lines, strict=True):
            time, size = map(float, line.split())
            cells = [f"{name}{', 4 bits' * (bits == 4)}, {title}", f"{time:,.0f}", "", "", "", ""]
            if bits == 16 and not options.no_peer:
                theirs = peer.time_step(SHAPES[name], step)
                cells[2:4] = f"{theirs:,.0f}", f"{theirs / time:.2f}"
            if step.tokens == 1:
                cells[4:] = f"{size / rate:,.0f}", f"{size / rate / time:.0%}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
