import numpy as np
import pytest

from rbi.experience.blocks import decoded
from rbi.experience.rollouts import Rollouts
from rbi.interfaces import BatchSpec
from tests.support.experience import RandomPolicy, ScriptedEnvs, play


@pytest.mark.parametrize("fate", ["fresh", "stale", "lost"])
@pytest.mark.parametrize("stack", [1, 4])
def test_each_on_policy_step_is_batched_once_with_its_true_frame_stack(fate, stack):
    rng = np.random.default_rng(0)
    envs, window = (
        ScriptedEnvs(3, rng, images=True),
        BatchSpec(batch=1, unrolled=True, sampler="fresh"),
    )
    rollouts, handed, accepted = Rollouts(stack), [], 0
    for number, chunk in enumerate(play(envs, RandomPolicy(rng), window, stack, [2, 1, 5] * 20)):
        if number % 7 != 3 or fate != "lost":
            before = rollouts.steps
            rollouts.add(chunk, number % 7 != 3 or fate == "fresh")
            accepted += rollouts.steps - before
        if number % 5 == 4 and rollouts.steps:
            batch = decoded(rollouts.take())
            stacks = envs.labels_of(batch["observation"])
            for t, b in zip(*np.nonzero(batch["valid"]), strict=True):
                episode, step = envs.places[stacks[t, b, -1]]
                assert stacks[t, b].tolist() == episode.stack(step, stack)
                assert stacks[t + 1, b].tolist() == episode.stack(step + 1, stack)
                assert batch["reward"][t, b] == episode.rewards[step]
                handed.append(stacks[t, b, -1])
    assert len(set(handed)) == len(handed) == accepted
    assert accepted == 480 if fate == "fresh" else 150 < accepted < 480
