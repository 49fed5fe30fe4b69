def register_with_dynamo():
    from torch._dynamo.device_interface import get_interface_for_device

    assert get_interface_for_device("vk").current_device() == 0


def register_with_inductor():
    from torch._inductor.codegen.common import get_scheduling_for_device, init_backend_registration

    init_backend_registration()
    assert get_scheduling_for_device("vk") is not None
