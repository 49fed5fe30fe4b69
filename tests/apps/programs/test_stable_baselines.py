import torch
from stable_baselines3 import DQN

from tests.apps.watch import watching


def learn(**options):
    """It explores with NumPy's generator, so both devices see the same episodes."""
    return DQN("MlpPolicy", "CartPole-v1", learning_starts=16, batch_size=8, buffer_size=64, seed=0, **options).learn(
        32
    )


def test_learning_and_resuming():
    reference = learn(device="cpu")
    with watching(torch.nn.Linear) as seen:
        learn().save("agent")
        resumed = DQN.load("agent")
        resumed.predict([0.0] * 4, deterministic=True)
    assert (seen, reference.device.type) == ({("vk", torch.float32)}, "cpu")
    torch.testing.assert_close(resumed.policy.state_dict(), reference.policy.state_dict(), check_device=False)
