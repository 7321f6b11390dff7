"""The environments of the well-known benchmark suites, and the reference scores of Atari games."""

import csv
from importlib import resources

with (resources.files("rbi.envs.suites") / "atari-human-random.csv").open() as _file:
    RANDOM_AND_HUMAN = {
        row["game"]: (float(row["random"]), float(row["human"])) for row in csv.DictReader(_file)
    }
"""From DeepMind's dqn_zoo, with no-op starts and a cap of 108,000 frames."""

ATARI_5 = {
    "battle_zone": 0.3820,
    "double_dunk": 0.0679,
    "name_this_game": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}
"""Each game's weight in the estimate of the median over 57 games (Aitchison et al. 2023)."""

_ATARI_100K = (
    *("alien", "amidar", "assault", "asterix", "bank_heist", "battle_zone", "boxing", "breakout"),
    *("chopper_command", "crazy_climber", "demon_attack", "freeway", "frostbite", "gopher", "hero"),
    *("jamesbond", "kangaroo", "krull", "kung_fu_master", "ms_pacman", "pong", "private_eye"),
    *("qbert", "road_runner", "seaquest", "up_n_down"),
)
MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")

SUITES = {
    "atari100k": _ATARI_100K,
    "atari57": tuple(RANDOM_AND_HUMAN),
    "atari5": tuple(ATARI_5),
    "minatar": tuple(f"minatar/{game}" for game in MINATAR_GAMES),
    "mujoco": ("Ant-v4", "HalfCheetah-v4", "Hopper-v4", "Humanoid-v4", "Walker2d-v4"),
}
