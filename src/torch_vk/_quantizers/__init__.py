"""What bitsandbytes and torchao compute on "vk". Their patches plug this in."""
