"""transformers' quantizer for GGUF files, made to load each matrix of a type that we decode as a `PackedWeight`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import modeling_gguf_pytorch_utils as legacy
from transformers.integrations.gguf.reader import GgufHeader, TensorInfo
from transformers.integrations.gguf.utils import get_gguf_conversion_mapping, get_gguf_plan, is_gguf_arch_supported
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.quantizer_gguf import GgufHfQuantizer

from torch_vk._gguf import BLOCKS
from torch_vk._gguf.weight import PackedWeight
from torch_vk._patches import choice

# These put a matrix into the model's order by moving whole rows, or by a transpose, and so work on its bytes too.
ROW_PROCESSORS = {
    f"{family}TensorProcessor"
    for family in ("", "Llama", "Qwen2Moe", "T5", "GPT2", "Mamba", "Nemotron", "Gemma2", "Lfm2", "MiniMaxM2")
}


class PackedGgufQuantizer(GgufHfQuantizer):  # type: ignore[misc]
    """Without a device map the weights wait on the CPU, packed, for `model.to("vk")`.

    A device map that does not name "vk", `GgufConfig(dequantize=True)` or a file with nothing to pack leaves all to
    transformers.
    """

    def __init__(self, quantization_config: Any, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self.packs = False
        self.bytes_per_value: dict[str, float] = {}

    def update_device_map(self, device_map: Any) -> Any:
        checked = super().update_device_map(device_map)
        if isinstance(device_map, dict):
            on_vk = any(torch.device(place).type == "vk" for place in device_map.values())
        else:
            on_vk = choice.takes_vk()
        self.packs = on_vk and not self.quantization_config.dequantize
        return device_map if self.packs else checked

    def update_dtype(self, dtype: Any) -> Any:
        """transformers would advise float32, which is right only for its own kernels."""
        if not self.packs or dtype is None:
            return super().update_dtype(dtype)
        self.dtype = dtype
        return dtype

    def read_header(self, gguf_file: str) -> None:
        if self.packs:
            import gguf

            # Copy-on-write, so that a tensor can lie in the file's own pages until it goes to the device.
            reader = gguf.GGUFReader(gguf_file, "c")
            architecture = reader.fields["general.architecture"].contents()
            self.processor = legacy.TENSOR_PROCESSORS.get(architecture, legacy.TensorProcessor)
            self.packs = self.processor.__name__ in ROW_PROCESSORS and any(map(_can_pack, reader.tensors))
        if not self.packs:
            super().read_header(gguf_file)
            return
        self.tensors = reader.tensors
        # transformers' newer loader, which so far has few architectures, takes tensors under the file's own names.
        self.supported = is_gguf_arch_supported(architecture)
        # Its own reader refuses the types that it cannot expand, such as Q4_0. Only names and types are asked of this.
        infos = [TensorInfo(tensor.name, (), int(tensor.tensor_type), 0, 0) for tensor in self.tensors]
        self.header = GgufHeader(gguf_file, architecture, tuple(infos), 0)

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        if not self.packs:
            super()._process_model_before_weight_loading(model, **kwargs)
        elif self.supported:
            self.mapping = get_gguf_conversion_mapping(self.header.architecture, model.config)
            types, _, _, *names = get_gguf_plan(self.header, self.mapping)
            self.names = names[0] if names else []  # Only older releases ask for these.
            by_type = {int(each.tensor_type): _bytes_per_value(each) for each in self.tensors if _can_pack(each)}
            self.bytes_per_value = {name: by_type[kind] for name, kind in types.items() if kind in by_type}

    def get_state_dict(self, checkpoint_file: str, model: Any) -> Any:
        if not self.packs:
            return super().get_state_dict(checkpoint_file, model)
        state = self._read_under_own_names() if self.supported else self._read_under_model_names(model)
        del self.tensors
        return state

    def _read_under_own_names(self) -> dict[str, Tensor]:
        return {
            tensor.name: PackedWeight(torch.from_numpy(tensor.data), _format(tensor), self.dtype)
            if _can_pack(tensor)
            else torch.from_numpy(_expand(tensor))
            for tensor in self.tensors
        }

    def _read_under_model_names(self, model: Any) -> dict[str, Tensor]:
        processor = self.processor(config=model.config.to_dict())
        names = legacy.get_gguf_hf_weights_map(model, processor)
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        layers = (nn.Linear, nn.Embedding, Conv1D)
        matrices = {f"{name}.weight" for name, layer in model.named_modules() if isinstance(layer, layers)}
        packable = matrices | {name for name, shape in shapes.items() if ".experts." in name and len(shape) == 3}

        # The experts' gate and up projections become one parameter, which has one format.
        sources: dict[str, list[Any]] = {}
        for tensor in self.tensors:
            if target := names.get(tensor.name) or names.get(tensor.name.removesuffix(".weight")):
                sources.setdefault(target, []).append(tensor)

        state: dict[str, Tensor] = {}
        for target, tensors in sources.items():
            packs = target in packable and all(map(_can_pack, tensors)) and len(set(map(_format, tensors))) == 1
            parsed: dict[str, Any] = {"tensors": {}}
            for tensor in tensors:
                values = tensor.data if packs else _expand(tensor)
                result = processor.process(
                    weights=values, name=tensor.name, tensor_key_mapping=names, parsed_parameters=parsed
                )
                if result.name in names:
                    parsed["tensors"][names[result.name]] = torch.from_numpy(result.weights)
            for name, weight in parsed["tensors"].items():
                state[name] = _packed(weight, _format(tensors[0]), self.dtype) if packs else weight.to(self.dtype)
                if packs:
                    self.bytes_per_value[name] = _bytes_per_value(tensors[0])
                if state[name].shape != shapes[name]:
                    raise ValueError(
                        f"{tensors[0].name} of {self.header.path} has the shape {tuple(state[name].shape)}, but the "
                        f"file's metadata give {name} the shape {tuple(shapes[name])}"
                    )
        return state

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return self.bytes_per_value.get(param_name, param.element_size())

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        if not self.packs:
            return super()._process_model_after_weight_loading(model, **kwargs)
        for parameter in model.parameters():
            if isinstance(parameter, PackedWeight):
                parameter.requires_grad_(False)
        if self.supported:
            model._weight_conversions = None  # Saving would undo them, as if it wrote GGUF.
        return model

    def _dequantize(self, model: Any, dtype: Any = None) -> Any:
        expanded: dict[Tensor, nn.Parameter] = {}  # So that tied weights stay tied.
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if isinstance(weight, PackedWeight):
                    if weight not in expanded:
                        dense = weight.to(dtype).dequantize().contiguous()
                        expanded[weight] = nn.Parameter(dense, requires_grad=False)
                    setattr(module, name, expanded[weight])
        return model

    @property
    def is_trainable(self) -> bool:
        """Through adapters."""
        return self.packs


def _format(tensor: Any) -> str:
    return str(tensor.tensor_type.name.lower())


def _can_pack(tensor: Any) -> bool:
    return _format(tensor) in BLOCKS and tensor.data.ndim > 1


def _bytes_per_value(tensor: Any) -> float:
    values, size = BLOCKS[_format(tensor)]
    return size / values


def _expand(tensor: Any) -> np.ndarray[Any, Any]:
    import gguf

    return np.array(gguf.dequantize(tensor.data, tensor.tensor_type))


def _packed(codes: Tensor, format: str, dtype: torch.dtype) -> PackedWeight:
    """GPT-2's layers hold the transpose of the file's matrix."""
    transposed = codes.stride(-1) != 1
    return PackedWeight(codes.mT if transposed else codes, format, dtype, transposed)
