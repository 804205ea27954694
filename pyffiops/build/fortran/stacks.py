"""Runs Fortran routines that have large local arrays on a stack that holds them.

gfortran keeps such arrays either in static memory, which threads would share, or on the caller's
stack, which they would overflow. So the linker sends each call from outside to a wrapper, which
moves to another stack of the thread's own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyffiops.build.objects import Linkable
from pyffiops.errors import BuildError
from pyffiops.platforms import PLATFORMS, TARGET, files, linker, target_machine
from pyffiops.platforms.linux.elf import STB_LOCAL, STT_FUNC, ElfFile

FLAGS = ("-frecursive", "-Wstack-usage=65536", "-Wno-error=stack-usage=", "-fno-lto")
"""With these, the compiler reports each large frame."""

_FRAME = re.compile(r"stack usage (?:is|might be) (\d+|unbounded)")
_PLACE = re.compile(r"(?m)^(.+?:\d+):\d+:")
_ARGUMENT_BYTES = 2048
"""As much of the caller's stack is copied, which is 256 arguments."""

ALLOCATOR = r"""
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HIDDEN __attribute__((visibility("hidden")))
enum { GUARD = 1 << 20, ORDINARY = 8 << 20, FOR_RECURSION = 1 << 30 };

extern HIDDEN const size_t pfo_frame_bytes;
HIDDEN char *pfo_large_stack(void);

static _Thread_local char *stack;
static _Thread_local size_t size;
static pthread_key_t key;

static void release(void *memory) {
    munmap(memory, size);
    stack = NULL, size = 0;
}

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&key, release); }

/* Only the pages that are touched take memory. */
static int reserve(size_t bytes) {
    bytes = (bytes / GUARD + 2) * GUARD;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return 0;
    mprotect(memory, GUARD, PROT_NONE);
    pthread_setspecific(key, memory);
    stack = memory, size = bytes;
    return 1;
}

/* Returns the top of the thread's large stack, or NULL if it is in use already. */
char *pfo_large_stack(void) {
    if ((uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack < size) return NULL;
    if (!stack && !reserve(4 * pfo_frame_bytes + FOR_RECURSION) &&
        !reserve(pfo_frame_bytes + ORDINARY)) {
        perror("pyffiops: no memory for a Fortran routine's local arrays");
        abort(); /* as Fortran's own `allocate` ends the process */
    }
    return stack + size;
}
"""


def _x86_64(names: Sequence[str]) -> str:
    registers = [f"%{name}" for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9", "r11")]
    moves = [("movq", name) for name in registers] + [("movups", f"%xmm{n}") for n in range(8)]
    saved = [(move, name, f"{-16 * (n + 1)}(%rbp)") for n, (move, name) in enumerate(moves)]
    wrappers = (
        f"__wrap_{n}: movq __real_{n}@GOTPCREL(%rip), %r11; jmp switch_stack" for n in names
    )
    lines = [
        *wrappers,
        "switch_stack: .cfi_startproc",
        "pushq %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16",
        "movq %rsp, %rbp; .cfi_def_cfa_register %rbp",
        f"subq ${16 * len(saved)}, %rsp",
        *(f"{move} {name}, {slot}" for move, name, slot in saved),
        "call pfo_large_stack",
        "testq %rax, %rax; cmovnz %rax, %rsp",
        f"subq ${_ARGUMENT_BYTES}, %rsp",
        f"leaq 16(%rbp), %rsi; movq %rsp, %rdi; movl ${_ARGUMENT_BYTES}, %ecx; rep movsb",
        *(f"{move} {slot}, {name}" for move, name, slot in saved),
        "call *%r11",
        "leave; .cfi_def_cfa %rsp, 8; ret; .cfi_endproc",
    ]
    return "\n".join(lines)


def _aarch64(names: Sequence[str]) -> str:
    wrapper = "__wrap_{0}: adrp x9, :got:__real_{0}; ldr x9, [x9, :got_lo12:__real_{0}]"
    wrapper += "; b switch_stack"
    pairs = ["x0, x1", "x2, x3", "x4, x5", "x6, x7", "x8, x9"]
    pairs += ["q0, q1", "q2, q3", "q4, q5", "q6, q7"]
    saved = [f"{pair}, [x29, {-32 * (n + 1)}]" for n, pair in enumerate(pairs)]
    lines = [
        *(wrapper.format(name) for name in names),
        "switch_stack: .cfi_startproc",
        "stp x29, x30, [sp, -16]!; mov x29, sp",
        ".cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        f"sub sp, sp, {32 * len(saved)}",
        *(f"stp {each}" for each in saved),
        "bl pfo_large_stack",
        "cbz x0, 1f; mov sp, x0",
        f"1: add x10, x29, 16; add x11, x10, {_ARGUMENT_BYTES}",
        "2: ldp x12, x13, [x11, -16]!; stp x12, x13, [sp, -16]!; cmp x11, x10; b.ne 2b",
        *(f"ldp {each}" for each in saved),
        "blr x9",
        "mov sp, x29; ldp x29, x30, [sp], 16; ret; .cfi_endproc",
    ]
    return "\n".join(lines)


_SWITCHES = {"x86_64": _x86_64, "aarch64": _aarch64}


def wrappers(path: str, report: str) -> str:
    """Return assembly that wraps an object's routines, or nothing if the compiler's report on it
    names no large frame."""
    frames = [
        (0 if found[1] == "unbounded" else int(found[1]), found.start())
        for found in _FRAME.finditer(report)
    ]
    if not frames:
        return ""
    if TARGET is not PLATFORMS["linux"] or target_machine() not in _SWITCHES:
        size, at = max(frames)
        if size > linker.STACK_BYTES:
            place = "".join(_PLACE.findall(report[:at])[-1:]) or "a routine"
            raise BuildError(
                f"{place} has {size} bytes of local arrays, which would overflow a thread's "
                f"stack on {TARGET.title}. Make the large ones allocatable."
            )
        return ""
    symbols = ElfFile(files.read(path), path).defined
    names = [s.name for s in symbols if s.type == STT_FUNC and s.binding != STB_LOCAL]
    names = [name for name in names if name.isidentifier()]
    exported = ["pfo_frame_bytes", *(f"__wrap_{name}" for name in names)]
    return "\n".join(
        (
            *(f".globl {name}; .hidden {name}" for name in exported),
            *(f".type __wrap_{name}, %function" for name in names),
            ".section .rodata; .balign 8",
            f"pfo_frame_bytes: .quad {sum(size for size, _ in frames)}",
            '.section .note.GNU-stack, "", %progbits',
            ".text; .balign 16",
            _SWITCHES[target_machine()](names),
            "",
        )
    )


def link_flags(linked: Sequence[Linkable]) -> list[str]:
    """Return the flags that send calls to the wrappers among these objects."""
    names = (name for each in linked if "pfo_frame_bytes" in each.defined for name in each.defined)
    wrapped = sorted(name.removeprefix("__wrap_") for name in names if name.startswith("__wrap_"))
    return [f"-Wl,--wrap={name}" for name in wrapped]
