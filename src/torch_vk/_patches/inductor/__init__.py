"""Changes to Dynamo, AOTAutograd and Inductor, for `torch.compile`."""
