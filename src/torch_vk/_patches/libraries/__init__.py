"""Makes libraries choose and accept "vk". `import torch_vk` installs these, unless TORCH_VK_INTEGRATIONS is 0."""
