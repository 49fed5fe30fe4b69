import bitsandbytes
import datasets
import peft
import pytest
import torch
import transformers
import trl

from tests.apps.tiny import SENTENCES, save_language_model
from tests.apps.watch import watching


def fine_tune(folder, dtype, loading, **options):
    """Returns the loss and the gradient's norm at each step, and where the quantized layers ran."""
    nf4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    quantization = transformers.BitsAndBytesConfig(bnb_4bit_compute_dtype=dtype, **nf4)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=quantization, dtype=dtype, **loading
    )
    steps = {"max_steps": 3, "per_device_train_batch_size": 4, "learning_rate": 1e-2, "logging_steps": 1}
    settings = trl.SFTConfig("output", report_to=[], save_strategy="no", **steps, **options)
    torch.manual_seed(0)
    trainer = trl.SFTTrainer(
        model,
        settings,
        train_dataset=datasets.Dataset.from_dict({"text": SENTENCES}),
        peft_config=peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    with watching(bitsandbytes.nn.Linear4bit) as seen:
        trainer.train()
    log = [entry for entry in trainer.state.log_history if "loss" in entry]
    return [entry["loss"] for entry in log], [entry["grad_norm"] for entry in log], {device for device, _ in seen}


def test_qlora(tmp_path):
    folder = save_language_model(tmp_path, transformers.LlamaForCausalLM, initializer_range=0.1)
    losses, norms, seen = fine_tune(folder, torch.bfloat16, {})
    expected, expected_norms, seen_on_cpu = fine_tune(folder, torch.bfloat16, {"device_map": "cpu"}, use_cpu=True)
    assert (seen, seen_on_cpu) == ({"vk"}, {"cpu"})
    assert expected[-1] < 0.9 * expected[0]
    assert losses == pytest.approx(expected, rel=2e-2)
    assert norms == pytest.approx(expected_norms, rel=5e-2)
