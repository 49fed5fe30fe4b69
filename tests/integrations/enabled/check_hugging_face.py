import accelerate
import pytest
import safetensors
import safetensors.torch
import torch
import transformers

from .models import Regressor, samples, save_language_model

PRECISIONS = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@pytest.fixture(autouse=True)
def new_accelerator_state():
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def make_trainer(folder, **options):
    torch.manual_seed(0)
    options = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 4, "learning_rate": 0.1} | options
    arguments = transformers.TrainingArguments(folder, report_to="none", disable_tqdm=True, **options)
    return transformers.Trainer(Regressor(dropout=0.5), arguments, train_dataset=[{"x": x} for x in samples(32)])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_accelerate_trains_on_the_device(precision):
    accelerator, model = accelerate.Accelerator(mixed_precision=precision), Regressor()
    before = model.linear.weight.detach().clone()
    loader = torch.utils.data.DataLoader(samples(), batch_size=4)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for batch in loader:
        accelerator.backward(model(batch)["loss"])
        optimizer.step()
        optimizer.zero_grad()
    assert model.seen == {("vk", PRECISIONS[precision])}
    assert (accelerator.scaler is not None and accelerator.scaler.is_enabled()) == (precision == "fp16")
    assert not model.linear.weight.cpu().equal(before)


def test_accelerate_restores_the_generator(tmp_path):
    accelerator = accelerate.Accelerator()
    accelerator.prepare(Regressor())
    accelerator.save_state(tmp_path)
    expected = torch.rand(4, device="vk").tolist()
    accelerator.load_state(tmp_path)
    assert torch.rand(4, device="vk").tolist() == expected


def test_the_cpu_can_still_be_asked_for(tmp_path):
    assert accelerate.Accelerator(cpu=True).device.type == "cpu"
    trainer = make_trainer(tmp_path, use_cpu=True)
    trainer.train()
    assert trainer.model.seen == {("cpu", torch.float32)}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_resumed_trainer_repeats_the_uninterrupted_run(tmp_path, precision):
    options = {} if precision == "no" else {precision: True}
    whole = make_trainer(tmp_path / "whole", **options)
    whole.train()
    resumed = make_trainer(tmp_path / "resumed", **options)
    resumed.train(resume_from_checkpoint=tmp_path / "whole" / "checkpoint-2")
    assert whole.model.seen == resumed.model.seen == {("vk", PRECISIONS[precision])}
    assert whole.args.train_batch_size == 4  # Not one batch for each device.
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    halfway = safetensors.torch.load_file(tmp_path / "whole" / "checkpoint-2" / "model.safetensors", device="vk")
    assert not whole.model.linear.weight.equal(halfway["linear.weight"])


def test_a_pipeline_takes_the_device(tmp_path):
    reference = save_language_model(tmp_path).transformer
    extract, seen = transformers.pipeline("feature-extraction", str(tmp_path)), []
    extract.model.register_forward_hook(lambda module, inputs, output: seen.append(output[0].device.type))
    torch.testing.assert_close(extract("word", return_tensors=True), reference(torch.tensor([[1]]))[0])
    assert seen == ["vk"]
    assert transformers.pipeline("feature-extraction", str(tmp_path), device="cpu").device.type == "cpu"


@pytest.mark.parametrize(
    ("max_memory", "places"), [(None, {"vk:0", "vk:1"}), ({0: 9000, "cpu": "1GB"}, {"vk:0", "meta"})]
)
def test_a_device_map_spreads_a_model(tmp_path, max_memory, places):
    reference, tokens = save_language_model(tmp_path), torch.tensor([[1]])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="auto", max_memory=max_memory)
    assert {str(parameter.device) for parameter in model.parameters()} == places
    torch.testing.assert_close(model(tokens.vk()).logits.cpu(), reference(tokens).logits)


@pytest.mark.parametrize("device", ["vk", "vk:1", torch.device("vk", 1), "cpu"])
def test_safetensors_loads_to_the_device(tmp_path, device):
    path, expected = tmp_path / "x.safetensors", torch.arange(6.0).to(device)
    safetensors.torch.save_file({"x": expected}, path)
    torch.testing.assert_close(safetensors.torch.load_file(path, device=device)["x"], expected)
    with safetensors.safe_open(path, "pt", device) as file:
        assert isinstance(file, safetensors.safe_open)
        torch.testing.assert_close(file.get_slice("x")[2:], expected[2:])
