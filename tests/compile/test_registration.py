import os
import subprocess
import sys

PROGRAM = """
import sys, torch, torch_vk
assert not {"torch._dynamo", "torch._inductor", "sympy"} & set(sys.modules)
sys.modules["triton"] = None
torch.compile(torch.sin, backend="aot_eager")(torch.ones(2))
assert not torch.vk.is_initialized()
x = torch.arange(6.0, device="vk").requires_grad_()
torch.compile(lambda x: (x * x).sum())(x).backward()
assert x.grad.tolist() == [0, 2, 4, 6, 8, 10]
"""


def test_the_backend_loads_late_and_needs_neither_triton_nor_a_compiler(tmp_path):
    environment = os.environ | {"PATH": "", "CXX": "missing", "CC": "missing", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
