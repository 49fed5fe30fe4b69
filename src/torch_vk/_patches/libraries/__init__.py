"""Makes libraries choose and accept "vk". `torch_vk.integrations.enable` installs these."""
