import numpy as np
import pytest

from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.experience.whole_episodes import WholeEpisodes
from rbi.interfaces import BatchSpec
from tests.support.experience import RandomPolicy, ScriptedEnvs, play


@pytest.mark.parametrize("loses_chunks", [False, True])
@pytest.mark.parametrize("stack", [1, 4])
def test_each_complete_episode_is_batched_once_and_whole(loses_chunks, stack):
    rng = np.random.default_rng(0)
    envs, window = (
        ScriptedEnvs(3, rng, images=True),
        BatchSpec(batch=1, unrolled=True, sampler="fresh"),
    )
    episodes, handed = WholeEpisodes(stack), []
    for number, chunk in enumerate(play(envs, RandomPolicy(rng), window, stack, [2, 1, 5] * 30)):
        if not (loses_chunks and number % 11 == 3):
            episodes.add(chunk, is_fresh=False)
        if number % 5 == 4 and (promised := episodes.steps):
            batch = decoded(episodes.take())
            stacks, stories = envs.labels_of(batch["observation"]), {}
            for t, b in zip(*np.nonzero(batch["valid"]), strict=True):
                episode, step = envs.places[stacks[t, b, -1]]
                assert stacks[t, b].tolist() == episode.stack(step, stack)
                assert stacks[t + 1, b].tolist() == episode.stack(step + 1, stack)
                assert batch["reward"][t, b] == episode.rewards[step]
                stories[id(episode)] = episode
            assert all(episode.over for episode in stories.values())
            assert batch["valid"].sum() == promised == sum(len(s.rewards) for s in stories.values())
            handed += stories
    ended = {id(episode) for episode, _ in envs.places.values() if episode.over}
    assert len(set(handed)) == len(handed) > len(ended) / 2
    assert (set(handed) == ended) != loses_chunks


def test_an_endless_episode_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr("rbi.experience.whole_episodes.LONGEST_EPISODE", 20)
    rng, episodes = np.random.default_rng(0), WholeEpisodes(1)
    envs, window = (
        ScriptedEnvs(2, rng, False, end_probability=0),
        BatchSpec(batch=1, sampler="fresh"),
    )
    first, second = play(envs, RandomPolicy(rng), window, 1, [20, 1])
    episodes.add(first, is_fresh=True)
    with pytest.raises(RbiError, match="time limit"):
        episodes.add(second, is_fresh=True)
