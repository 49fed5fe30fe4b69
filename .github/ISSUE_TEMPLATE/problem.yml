name: Problem
description: Something fails, gives a wrong result, or is slow.
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened
      description: What did you run, and what did you expect? A short script that shows it helps most.
    validations:
      required: true
  - type: textarea
    id: check
    attributes:
      label: Output of `python -m torch_vk check`
      description: It names your GPU, driver and versions, and tests the GPU against the CPU. Paste all of it, even if it fails.
      render: text
    validations:
      required: true
