import contextlib
import io
import json
import os
import tempfile
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process
from torch_vk._patches import choice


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


def accelerate_chooses_as_the_others():
    from accelerate import PartialState

    with mock.patch.object(choice, "takes_vk", return_value=False):
        assert PartialState().device.type == "cpu"


def accelerate_defaults_to_vk():
    from accelerate import PartialState

    assert PartialState().device.type == "vk"


def accelerate_chooses_again():
    from accelerate import Accelerator

    with mock.patch.object(choice, "takes_vk", return_value=False):
        accelerator = Accelerator()
    assert accelerator.device.type == "cpu"
    loader, model = accelerator.prepare(torch.utils.data.DataLoader([1]), torch.nn.Linear(1, 1).vk())
    assert (model.weight.device.type, next(iter(loader)).device.type, accelerator.device.type) == ("vk",) * 3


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


def accelerate_quantizes_on_arrival():
    from accelerate.utils import set_module_tensor_to_device

    class Params4bit(torch.nn.Parameter):
        """As bitsandbytes', it is quantized by its move from the CPU."""

        def __new__(cls, data, requires_grad):
            made_on.append(data.device.type)
            return super().__new__(cls, data, requires_grad)

    layer, made_on = torch.nn.Linear(1, 1), []
    layer.weight = Params4bit(layer.weight.data, False)
    set_module_tensor_to_device(layer, "weight", "vk", torch.ones(1, 1))
    assert (made_on, layer.weight.device.type) == (["cpu", "cpu"], "vk")


def accelerate_quantizes_on_vk():
    from accelerate.utils import BnbQuantizationConfig
    from accelerate.utils.bnb import get_quantized_model_device_map

    config = BnbQuantizationConfig(load_in_4bit=True, skip_modules=[], keep_in_fp32_modules=[])
    assert get_quantized_model_device_map(torch.nn.Linear(1, 1), config) == {"": 0}


def accelerate_configures_the_gpu():
    from accelerate.utils import write_basic_config

    with tempfile.TemporaryDirectory() as folder:
        assert not json.loads(write_basic_config(save_location=f"{folder}/config").read_text())["use_cpu"]


def accelerate_reports_the_gpu():
    from accelerate import notebook_launcher

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        notebook_launcher(lambda: None, num_processes=1)
    assert "one GPU" in printed.getvalue()


def peft_chooses_as_the_others():
    from peft.utils import infer_device

    assert infer_device() == "vk"
    with mock.patch.object(choice, "takes_vk", return_value=False):
        assert infer_device() == "cpu"


def safetensors_accepts_vk():
    from safetensors.torch import load_file, save_file

    with tempfile.TemporaryDirectory() as folder:
        save_file({"x": torch.ones(1)}, f"{folder}/x")
        assert load_file(f"{folder}/x", device="vk")["x"].is_vk


def trainer_takes_vk():
    assert _training_arguments().device.type == "vk"


def trainer_chooses_again():
    from transformers import Trainer

    with mock.patch.object(choice, "takes_vk", return_value=False):
        arguments = _training_arguments()
    assert Trainer(torch.nn.Linear(1, 1).vk(), arguments).model.weight.is_vk


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def trainer_takes_one_device():
    assert _training_arguments(per_device_train_batch_size=4).train_batch_size == 4


def trainer_allows_bfloat16():
    assert _training_arguments(bf16=True).bf16


def trainer_saves_the_generator():
    from transformers import Trainer

    trainer = Trainer(torch.nn.Linear(1, 1), _training_arguments())
    _assert_restores_the_generator(trainer._save_rng_state, trainer._load_rng_state)


def trainer_measures_memory():
    from transformers.trainer_utils import TrainerMemoryTracker

    def __init__():  # The tracker names a stage after its caller.
        tracker.start()
        torch.empty(1 << 20, device="vk")
        tracker.stop_and_update_metrics(metrics)

    tracker, metrics = TrainerMemoryTracker(), {}
    __init__()
    assert metrics["init_mem_gpu_peaked_delta"] >= 4 << 20


def pipelines_take_vk():
    from transformers import FeatureExtractionPipeline, GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(vocab_size=8, n_embd=8, n_head=1, n_layer=1, bos_token_id=0, eos_token_id=0))
    assert FeatureExtractionPipeline(model, SimpleNamespace(pad_token_id=0)).device.type == "vk"


def device_maps_count_cached_memory():
    from transformers.integrations.accelerate import get_max_memory

    _leave_memory_in_the_cache()
    # What is free varies with other processes.
    torch.vk.mem_get_info = torch.accelerator.get_memory_info = lambda device: (0, 0)
    assert get_max_memory()[0] == torch.vk.memory_reserved()


def processors_accept_vk():
    from transformers.utils.type_validators import device_validator

    device_validator("vk:0")


def transformers_notices_captures():
    from transformers.utils.import_utils import is_tracing

    with torch.vk.graph(torch.vk.Graph()):
        assert is_tracing(torch.ones(1, device="vk"))
    assert not is_tracing()


def _assert_quantizes_on_vk(quantizer):
    assert torch.device(quantizer.update_device_map(None, None)[""]).type == "vk"


def four_bit_models_take_vk():
    from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer

    _assert_quantizes_on_vk(Bnb4BitHfQuantizer)


def eight_bit_models_take_vk():
    from transformers.quantizers.quantizer_bnb_8bit import Bnb8BitHfQuantizer

    _assert_quantizes_on_vk(Bnb8BitHfQuantizer)


def diffusers_quantizes_on_vk():
    from diffusers.quantizers.bitsandbytes import BnB4BitDiffusersQuantizer, BnB8BitDiffusersQuantizer

    _assert_quantizes_on_vk(BnB4BitDiffusersQuantizer)
    _assert_quantizes_on_vk(BnB8BitDiffusersQuantizer)


def diffusers_keeps_offloaded_pipelines():
    from diffusers import DiffusionPipeline, ModelMixin

    class Model(ModelMixin):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

    class Pipeline(DiffusionPipeline):
        def __init__(self, model):
            self.register_modules(model=model)

    pipeline = Pipeline(Model())
    pipeline.enable_sequential_cpu_offload()
    with pytest.raises(ValueError, match="sequential model offloading"):
        pipeline.to("vk")


@in_fresh_process(TORCH_VK_DISABLE="float64")
def diffusers_narrows_float64():
    from diffusers.utils.torch_utils import maybe_adjust_dtype_for_device

    assert maybe_adjust_dtype_for_device(torch.float64, torch.device("vk")) == torch.float32
    assert maybe_adjust_dtype_for_device(torch.float64, torch.device("cpu")) == torch.float64


@in_fresh_process(TORCH_VK_DISABLE="float64")
def avoid_float64_as_on_mps():
    from diffusers import EulerDiscreteScheduler

    scheduler, timesteps = EulerDiscreteScheduler(), torch.tensor([500.0], dtype=torch.float64)
    noisy = [scheduler.add_noise(x, x, timesteps).cpu() for x in (torch.ones(1), torch.ones(1, device="vk"))]
    torch.testing.assert_close(*noisy)


def suspend_autocast_as_on_cuda():
    from transformers.models.esm.modeling_esmfold import softmax_no_cast

    seen = []
    with (
        torch.autocast("vk"),
        mock.patch("torch.nn.functional.softmax", lambda x, dim: seen.append(torch.is_autocast_enabled("vk")) or x),
    ):
        softmax_no_cast(torch.ones(1, dtype=torch.bfloat16, device="vk"))
    assert seen == [False]
