"""The GPUs that we compile for, and the instructions with which each should multiply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    driver: str  # As Mesa names its library.
    chip: str  # As the driver's shim takes it: a name for AMD, and a PCI number for Intel.
    # By the operands' dtype, a pattern for the instructions that large products, convolutions and attention must use.
    instructions: dict[str, str]


RDNA3 = {"float16": "v_wmma_f32_16x16x16_f16", "bfloat16": "v_wmma_f32_16x16x16_f16", "int8": "v_wmma_i32"}
XE2 = {"float16": "dpas", "bfloat16": "dpas", "int8": "dpas"}

GPUS = {
    "vega": Gpu("radeon", "vega10", {}),
    "rdna2": Gpu("radeon", "navi21", {"float16": "v_dot2c?_f32_f16|v_fma_mix_f32", "int8": "v_dot4"}),
    "rdna3": Gpu("radeon", "navi31", RDNA3),
    "rdna3.5": Gpu("radeon", "strix1", RDNA3),
    "rdna4": Gpu("radeon", "gfx1201", RDNA3 | {"bfloat16": "v_wmma_f32_16x16x16_bf16"}),
    "tiger-lake": Gpu("intel", "9a49", {"int8": "dp4a"}),
    "arc-a": Gpu("intel", "56a0", {"int8": "dp4a"}),
    "lunar-lake": Gpu("intel", "64a0", XE2),
    "battlemage": Gpu("intel", "e20b", XE2),
}
