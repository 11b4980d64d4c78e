"""Reads the system counter of a 64-bit Arm processor, which no system call gives."""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import float64
from numba.extending import intrinsic

from duolens.runtime.workers import kernel


@intrinsic
def _read_counter(typing_context: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        binding.initialize_native_asmparser()
        reads_a_word = ir.FunctionType(ir.IntType(64), [])
        ticks, per_second = (
            builder.uitofp(builder.asm(reads_a_word, f"mrs $0, {register}", "=r", [], True), ir.DoubleType())
            for register in ("cntvct_el0", "cntfrq_el0")
        )
        return builder.fdiv(ticks, per_second)

    return float64(), generate


@kernel
def counter_seconds() -> float:
    return _read_counter()  # type: ignore[call-arg]
