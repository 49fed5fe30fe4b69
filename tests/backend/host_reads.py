"""Calls every operator that has code for "vk" tensors, with made-up arguments, and prints those that the host reads.

The tensors are hollow: their storage has been freed. ATen then raises its own error where it would follow the pointer,
or faults, while a kernel refuses them before it is compiled. Calls run in a forked worker, which is replaced only when
it dies. A crash counts if it comes again in a new worker, and not with the CPU's tensors.
"""

import itertools
import mmap
import os
import re
import signal
import struct
import sys
import warnings

import torch

import torch_vk  # noqa: F401

KEYS = (
    "PrivateUse1",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
# Those of collectives and profilers take objects, or have effects beyond their tensors.
NAMESPACES = ("aten", "quantized", "_quantized", "sparse", "onednn", "mkl", "inductor")
COUNTS = re.compile("ind(ex|ices)|length|sizes|offsets|target|pivots|repeats|shape|sobolstate|quasi")
# Of the first tensor, and of the others.
RANKS = ((1, 1), (2, 2), (3, 3), (4, 4), (2, 1), (3, 2))
HOST_READ = "non-zero number of elements, but its data is not allocated"
PLAIN = {"int": 1, "float": 0.5, "bool": False, "number": 1, "complex": 1j, "str": "none", "ScalarType": torch.float32}


def is_wanted(name):
    # These cut their gates into chunks that made-up sizes do not yield, and then crash by chance on any device.
    return name.startswith(NAMESPACES) and not name.startswith("aten::_thnn_differentiable")


def operators():
    names = {name for key in KEYS for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)}
    for schema in sorted(torch._C._jit_get_all_schemas(), key=str):
        if f"{schema.name}.{schema.overload_name}".rstrip(".") in names and is_wanted(schema.name):
            yield schema


def make_up(argument, rank, tensor):
    kind, is_list = re.fullmatch(r"(?:Optional\[)?(List\[)?(?:Optional\[)?(\w+).*", str(argument.type)).group(2, 1)
    if kind == "Tensor":
        value = tensor(argument.name)
        return [value, value] if is_list else value
    if argument.has_default_value():
        return argument.default_value
    if str(argument.type).startswith("Optional"):
        return None
    value = 0 if "dim" in argument.name else PLAIN.get(kind)
    return [value] * (argument.N or max(rank - 2, 1)) if is_list else value


def call(schema, ranks, dtype, moved, device):
    """`moved` names the one argument that is on `device`, or is None for all."""

    def tensor(name):
        rank = ranks[name != schema.arguments[0].name]
        counts = COUNTS.search(name) is not None
        made = torch.ones((2,) * (1 if counts else rank), dtype=torch.int64 if counts else dtype)
        if device == "cpu" or moved not in (None, name):
            return made
        made = torch.empty_like(made, device=device)
        made.untyped_storage().resize_(0)
        return made

    values = [(argument, make_up(argument, ranks[0], tensor)) for argument in schema.arguments]
    namespace, name = schema.name.split("::")
    operator = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    operator(*(v for a, v in values if not a.kwarg_only), **{a.name: v for a, v in values if a.kwarg_only})


def cases_of(schema):
    names = [argument.name for argument in schema.arguments if "Tensor" in str(argument.type)]
    alone = names if len(names) > 1 else []
    return list(itertools.product([schema], RANKS, (torch.float32, torch.int64), [None, *alone])) if names else []


def report(fault, schema, *variant):
    print(f"{fault}: {schema.name}.{schema.overload_name}", *variant, flush=True)


def first_crash(cases, start, device):
    """The position of the first case from `start` on that kills its process, if any."""
    progress = mmap.mmap(-1, 8)
    if (worker := os.fork()) == 0:
        for position in range(start, len(cases)):
            struct.pack_into("q", progress, 0, position)
            signal.alarm(60)
            try:
                call(*cases[position], device)
            except Exception as error:
                if HOST_READ in str(error):
                    report("read", *cases[position])
        os._exit(0)
    return struct.unpack("q", progress)[0] if os.waitpid(worker, 0)[1] else None


def main(pattern=""):
    warnings.simplefilter("ignore")
    cases = [case for schema in operators() if re.search(pattern, schema.name) for case in cases_of(schema)]
    position = 0
    while (position := first_crash(cases, position, "vk")) is not None:
        schema = cases[position][0]
        alone = [cases[position]]
        if first_crash(alone, 0, "vk") is not None and first_crash(alone, 0, "cpu") is None:
            report("crash", *cases[position])
        while position < len(cases) and cases[position][0] is schema:
            position += 1
    print("calls:", len(cases))


if __name__ == "__main__":
    main(*sys.argv[1:])
