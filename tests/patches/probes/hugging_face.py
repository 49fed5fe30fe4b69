import os
import tempfile
from types import SimpleNamespace

import torch

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process


def _assert_restores_the_generator(save, load):
    with tempfile.TemporaryDirectory() as folder:
        state = torch.vk.get_rng_state()
        save(folder)
        torch.vk.manual_seed(1234)
        load(folder)
    assert torch.vk.get_rng_state().equal(state)


def _leave_memory_in_the_cache():
    torch.empty(1 << 20, device="vk")
    torch.vk.synchronize()
    assert torch.vk.memory_reserved() > 0


def _training_arguments(**options):
    from transformers import TrainingArguments

    return TrainingArguments(tempfile.gettempdir(), report_to="none", **options)


def accelerate_defaults_to_vk():
    from accelerate import PartialState

    assert PartialState().device.type == "vk"


def accelerate_joins_ranks():
    from accelerate import PartialState

    os.environ["LOCAL_RANK"] = "0"
    with group_of_one("gloo"):
        assert (PartialState().backend, PartialState().device) == ("gloo", torch.device("vk", 0))


def accelerate_allows_float16():
    from accelerate import Accelerator

    assert Accelerator(mixed_precision="fp16").native_amp


def accelerate_scales_gradients():
    from accelerate import Accelerator

    assert Accelerator(mixed_precision="fp16").scaler._device == "vk"


def accelerate_saves_the_generator():
    from accelerate import Accelerator

    _assert_restores_the_generator(Accelerator().save_state, Accelerator().load_state)


def accelerate_empties_the_cache():
    from accelerate.utils import release_memory

    _leave_memory_in_the_cache()
    release_memory()
    assert torch.vk.memory_reserved() == 0


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def accelerate_measures_memory():
    from accelerate.utils import get_max_memory

    assert {0, 1} <= set(get_max_memory())


def safetensors_accepts_vk():
    from safetensors.torch import load_file, save_file

    with tempfile.TemporaryDirectory() as folder:
        save_file({"x": torch.ones(1)}, f"{folder}/x")
        assert load_file(f"{folder}/x", device="vk")["x"].is_vk


def trainer_takes_vk():
    assert _training_arguments().device.type == "vk"


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def trainer_takes_one_device():
    assert _training_arguments(per_device_train_batch_size=4).train_batch_size == 4


def trainer_allows_bfloat16():
    assert _training_arguments(bf16=True).bf16


def trainer_saves_the_generator():
    from transformers import Trainer

    trainer = Trainer(torch.nn.Linear(1, 1), _training_arguments())
    _assert_restores_the_generator(trainer._save_rng_state, trainer._load_rng_state)


def pipelines_take_vk():
    from transformers import FeatureExtractionPipeline, GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(vocab_size=8, n_embd=8, n_head=1, n_layer=1, bos_token_id=0, eos_token_id=0))
    assert FeatureExtractionPipeline(model, SimpleNamespace(pad_token_id=0)).device.type == "vk"


def device_maps_count_cached_memory():
    from transformers.integrations.accelerate import get_max_memory

    _leave_memory_in_the_cache()
    torch.vk.mem_get_info = lambda device: (0, 0)  # What is free varies with other processes.
    assert get_max_memory()[0] == torch.vk.memory_reserved()
