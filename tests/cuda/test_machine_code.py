"""What nvcc has made of the kernels for each architecture, from the built module, so that nothing is compiled twice."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from machine_code import ASYNC_COPY, GLOBAL_LOAD, GLOBAL_STORE, MATRIX_PRODUCT, Kernel, kernels_in, ptx_in

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STOKER_BUILD", ROOT / "build"))
MODULES = BUILD / "lib" / "stoker"
# Their speed is that of the memory, so each must have a variant that moves 16 bytes at a time.
MEMORY_BOUND = [
    "activation",
    "activation_backward",
    "activation_backward_sums",
    "adamw",
    "add",
    "column_sums",
    "combine",
    "combine_backward",
    "copy_values",
    "cross_entropy_gradient",
    "dispatch",
    "dropout",
    "embedding",
    "embedding_backward",
    "embedding_segments",
    "fp8_codes",
    "greatest",
    "greatest_activated",
    "head_norm",
    "head_norm_backward",
    "norm",
    "norm_backward",
    "quantize",
    "regroup",
    "rope",
    "softmax_statistics",
    "squares",
]
STORES_ARE_FEW = {"greatest", "greatest_activated", "quantize", "softmax_statistics", "squares"}
# The statistics of a row, the gradient of its gate, and a block's greatest magnitude or sum.
NUMBER_STORES = ["combine_backward", "copy_values", "head_norm", "head_norm_backward", "norm", "norm_backward", "rope"]
# Four bf16 weights come from four fp32 ones, and a tensor's scale is one number.
NARROW_STORES = {kernel: {4} for kernel in NUMBER_STORES} | {"adamw": {8}, "fp8_codes": {4}}
# The most threads of the kernels that have no __launch_bounds__ and over 256, for which any registers would suffice.
WIDE_BLOCKS = {
    "count_correct": 1024,
    "count_routes": 512,
    "cross_entropy_gradient": 512,
    "softmax_statistics": 512,
    "sum_loss": 1024,
}


@pytest.fixture(scope="module")
def module() -> bytes:
    path = MODULES / "libstoker_cuda.so"
    if not path.exists():
        pytest.skip("this build has no CUDA module")
    return path.read_bytes()


@pytest.fixture(scope="module")
def kernels(module: bytes) -> list[Kernel]:
    return kernels_in(module)


def named(kernels: list[Kernel], stem: str, arguments: str = "") -> list[Kernel]:
    name = f"{stem}_kernel"
    found = [kernel for kernel in kernels if re.search(f"{len(name)}{name}{arguments}", kernel.name)]
    assert found, name
    return found


def test_each_architecture_has_every_kernel(module: bytes, kernels: list[Kernel]) -> None:
    [wanted] = re.findall(r"^STOKER_CUDA_ARCHITECTURES:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    everything = {(name, int(sm)) for name in ptx_in(module) for sm in re.findall(r"\d+", wanted)}
    assert {(kernel.name, kernel.sm) for kernel in kernels} == everything != set()


def test_no_kernel_spills_or_has_a_stack_frame(kernels: list[Kernel]) -> None:
    assert [(kernel, kernel.frame_bytes) for kernel in kernels if kernel.frame_bytes] == []


@pytest.mark.parametrize(("stem", "threads"), WIDE_BLOCKS.items())
def test_wide_blocks_find_their_registers(kernels: list[Kernel], stem: str, threads: int) -> None:
    assert [kernel for kernel in named(kernels, stem) if kernel.registers * threads > 65536] == []


@pytest.mark.parametrize("sm", [75, 80, 89, 90, 100, 120])
def test_the_reader_finds_what_ptxas_was_given(tmp_path: Path, sm: int) -> None:
    ptxas = shutil.which("ptxas")
    if ptxas is None or f"sm_{sm}" not in subprocess.check_output([ptxas, "--help"], text=True):
        pytest.skip("no ptxas on PATH knows this architecture")
    accesses = {2: "u16 %h", 4: "u32 %v0", 8: "v2.u32 {%v0, %v1}", 16: "v4.u32 {%v0, %v1, %v2, %v3}"}
    bodies = {}
    for size, access in accesses.items():
        form, registers = access.split(" ", 1)
        bodies[f"moves{size}"] = f"ld.global.{form} {registers}, [%p0]; st.global.{form} [%p0+64], {registers};"
    bodies["indexes"] = """.local .align 4 .b8 array[400]; ld.global.u64 %p1, [%p0]; mov.u64 %p2, array;
        add.u64 %p1, %p1, %p2; st.local.u32 [%p1], 1; ld.local.u32 %v0, [array+8]; st.global.u32 [%p0], %v0;"""
    bodies["multiplies"] = """ld.global.v2.u32 {%v0, %v1}, [%p0];
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%v2, %v3}, {%v0, %v1}, {%v0}, {%v0, %v1};
        st.global.v2.u32 [%p0], {%v2, %v3};"""
    if sm >= 80:
        bodies["copies"] = ".shared .align 16 .b8 stage[16]; cp.async.cg.shared.global [stage], [%p0], 16;"
    start = "(.param .u64 address) { .reg .b64 %p<3>; .reg .b32 %v<4>; .reg .b16 %h; ld.param.u64 %p0, [address];"
    entries = "".join(f".visible .entry {name}{start} {body} ret; }}\n" for name, body in bodies.items())
    (tmp_path / "known.ptx").write_text(f".version 7.8 .target sm_{min(sm, 80)} .address_size 64\n{entries}")
    command = [ptxas, "-v", f"-arch=sm_{sm}", "known.ptx", "-o", "known.cubin"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr

    found = {kernel.name: kernel for kernel in kernels_in((tmp_path / "known.cubin").read_bytes())}
    reported = re.findall(r"properties for (\w+)\s+(\d+) bytes stack frame.*?Used (\d+) registers", report, re.DOTALL)
    assert {(kernel.name, kernel.frame_bytes, kernel.registers, kernel.sm) for kernel in found.values()} == {
        (name, int(frame), int(registers), sm) for name, frame, registers in reported
    }
    assert found["indexes"].frame_bytes == 400
    for size in accesses:
        assert found[f"moves{size}"].access_bytes(GLOBAL_LOAD) == {size}
        assert found[f"moves{size}"].access_bytes(GLOBAL_STORE) == {size}
    for name, kernel in found.items():
        assert bool(kernel.instructions(MATRIX_PRODUCT)) == (name == "multiplies")
        assert bool(kernel.instructions(ASYNC_COPY)) == (name == "copies")


@pytest.mark.parametrize("stem", MEMORY_BOUND)
def test_memory_bound_kernels_move_16_bytes_at_a_time(kernels: list[Kernel], stem: str) -> None:
    for kernel in named(kernels, stem, "I(f|13__nv_bfloat16|6__half)?Li[48]E"):
        assert 16 in kernel.access_bytes(GLOBAL_LOAD), kernel
        if stem not in STORES_ARE_FEW:
            # Any other size would mean that the compiler has split a pack.
            assert 2 not in kernel.access_bytes(GLOBAL_LOAD), kernel
            assert kernel.access_bytes(GLOBAL_STORE) - NARROW_STORES.get(stem, set()) == {16}, kernel


def test_grouped_products_use_the_tensor_cores_and_move_16_bytes_at_a_time(kernels: list[Kernel]) -> None:
    variants = named(kernels, "tensor_grouped")
    # Three products, each in three formats.
    assert len({kernel.name for kernel in variants}) == 9
    # A T4 has no cp.async, and tensor cores only for fp16.
    for kernel in [each for each in variants if each.sm >= 80 or "6__half" in each.name]:
        assert kernel.instructions(MATRIX_PRODUCT), kernel
        assert bool(kernel.instructions(ASYNC_COPY)) == (kernel.sm >= 80), kernel
        assert kernel.access_bytes(GLOBAL_STORE) == {16}, kernel
        # The narrow loads are of the groups' starts.
        assert kernel.access_bytes(GLOBAL_LOAD) <= {4, 16}, kernel


def test_no_kernel_uses_atomics(module: bytes) -> None:
    assert [name for name, ptx in ptx_in(module).items() if re.search(r"\b(atom|red)\.", ptx)] == []


@pytest.mark.usefixtures("module")
def test_no_module_links_the_driver() -> None:
    for path in MODULES.glob("libstoker_cud*.so"):
        needed = subprocess.run(["readelf", "-d", path], capture_output=True, text=True, check=True).stdout
        assert "libc.so" in needed
        assert "libcuda.so" not in needed
