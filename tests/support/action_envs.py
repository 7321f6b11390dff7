"""One-step tasks with a known best action, for each kind of action space."""

import gymnasium
import numpy as np
from gymnasium import spaces

WIDEST = np.finfo(np.float32).max


class Guess(gymnasium.Env):
    """Shows a cue of 0 or 1, and pays 1 for the cue's best action. Raises on an illegal action."""

    observation_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        assert action in self.action_space, action
        return self.cue, float(self.reward(action)), True, False, {}


class Switches(Guess):
    action_space = spaces.MultiBinary(3)

    def reward(self, action):
        return np.mean(action == [[1, 0, 0], [0, 1, 1]][self.cue])


class Dials(Guess):
    """The mask forbids the second dial's best setting for the cue 1, so 0.75 is the best there."""

    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])

    def action_masks(self):
        return [True, True, True, True, self.cue == 0]

    def reward(self, action):
        assert self.action_masks()[3 + action[1]], "a masked action"
        return 0.5 * (action[0] == 6 - self.cue) + 0.25 * (1 + action[1])


class NumberedDials(Dials):
    """`Dials`, with its six combinations written out as one choice."""

    action_space = spaces.Discrete(6)

    def action_masks(self):
        return [True, True, self.cue == 0] * 2

    def reward(self, action):
        return [0, 0.25, 0.5][action % 3] + 0.5 * (action // 3 != self.cue)


class Mixed(Guess):
    """The mask forbids the tool 3, which would pay most."""

    action_space = spaces.Dict(
        {
            "aim": spaces.Box(0, 10, (1,)),
            "hand": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(1)]),
        }
    )

    def action_masks(self):
        return {"aim": None, "hand": ([1, 1, 0], [1, 1])}

    def reward(self, action):
        (aim,), (tool, (grip,)) = action["aim"], action["hand"]
        assert tool != 3, "a masked action"
        return 0.5 * (tool == 1 + self.cue) + 0.5 * grip - abs(aim - [3, 8][self.cue]) / 5


class Widest(Guess):
    action_space = spaces.Box(-WIDEST, WIDEST, (1,))

    def reward(self, action):
        return 1 - abs(action[0] - [-1.5, 0.5][self.cue]) / 2


class AtLeastFive(Guess):
    action_space = spaces.Box(5, np.inf, (1,))

    def reward(self, action):
        return 1 - abs(action[0] - [7, 17][self.cue]) / 10


class TwoArms(Guess):
    action_space = spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Box(-2, 0, ())])

    def reward(self, action):
        return 1 - abs(action[0][0] - 1 - 2 * self.cue) / 2 - abs(action[1] + 0.5)
