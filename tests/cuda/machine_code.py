"""Reads kernels from a binary that nvcc has left uncompressed. NVIDIA's wheels have no disassembler."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

CUDA_MACHINE = 190
# Attributes in the .nv.info section, which `ptxas -v` prints too.
FRAME_SIZE = 0x11
REGISTER_COUNT = 0x2F
# From sm75 on, an instruction has 16 bytes. NVIDIA does not publish their form, so a test holds these against ptxas.
GLOBAL_LOAD = 0x181
GLOBAL_STORE = 0x186
ASYNC_COPY = 0x1AE
MATRIX_PRODUCT = 0x03C
ACCESS_BYTES = [1, 1, 2, 2, 4, 8, 16, 16]


@dataclass(frozen=True)
class Kernel:
    name: str  # mangled
    sm: int
    frame_bytes: int  # of the stack, where spilled registers lie too
    registers: int
    code: bytes

    def __repr__(self) -> str:
        return f"{self.name} for sm{self.sm}"

    def instructions(self, operation: int) -> list[int]:
        """The second half of each."""
        return [high for low, high in struct.iter_unpack("<QQ", self.code) if low & 0x1FF == operation]

    def access_bytes(self, operation: int) -> set[int]:
        return {ACCESS_BYTES[high >> 9 & 7] for high in self.instructions(operation)}


def c_string(data: bytes, start: int) -> str:
    return data[start : data.index(0, start)].decode()


def sections_of(binary: bytes, start: int) -> dict[str, bytes]:
    (table,) = struct.unpack_from("<Q", binary, start + 40)
    entry_size, count, names_index = struct.unpack_from("<3H", binary, start + 58)
    headers = [struct.unpack_from("<I20xQQ", binary, start + table + index * entry_size) for index in range(count)]
    names = start + headers[names_index][1]
    return {c_string(binary, names + name): binary[start + at : start + at + size] for name, at, size in headers}


def attributes_in(sections: dict[str, bytes]) -> Iterator[tuple[tuple[str, int], int]]:
    """Each as the function's name and the attribute, with its value."""
    info = sections.get(".nv.info", b"")
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute in (FRAME_SIZE, REGISTER_COUNT):
            symbol, value = struct.unpack_from("<II", info, at + 4)
            (name,) = struct.unpack_from("<I", sections[".symtab"], 24 * symbol)
            yield (c_string(sections[".strtab"], name), attribute), value
        at += 4 + (size if form == 4 else 0)


def kernels_of_cubin(binary: bytes, start: int) -> Iterator[Kernel]:
    (flags,) = struct.unpack_from("<I", binary, start + 48)
    abi_version = binary[start + 8]
    sm = (flags >> 8 if abi_version >= 8 else flags) & 0xFF
    sections = sections_of(binary, start)
    attributes = dict(attributes_in(sections))
    for section, code in sections.items():
        if (name := section.removeprefix(".text.")) != section:
            # The slow paths of division and the like are functions inside a kernel, named after it.
            frames = [size for (owner, kind), size in attributes.items() if kind == FRAME_SIZE and name in owner]
            yield Kernel(name, sm, max(frames), attributes[name, REGISTER_COUNT], code)


def kernels_in(binary: bytes) -> list[Kernel]:
    """Each once for every architecture."""
    starts = [match.start() for match in re.finditer(b"\x7fELF", binary)]
    cubins = [start for start in starts if struct.unpack_from("<H", binary, start + 18)[0] == CUDA_MACHINE]
    return [kernel for start in cubins for kernel in kernels_of_cubin(binary, start)]


def ptx_in(binary: bytes) -> dict[str, str]:
    """By the kernel's mangled name. A build keeps that of its newest architecture."""
    text = "".join(found.decode() for found in re.findall(rb"\.version \d+\.\d+\s+\.target[^\0]*", binary))
    return {body[: body.index("(")]: body for body in text.split(".entry ")[1:]}
