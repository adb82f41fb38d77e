"""Every constant of the spectrum task, as config keys or as arguments of `parallel_env`."""

from dataclasses import dataclass
from itertools import pairwise

from rl_runner.errors import UserError
from rl_runner.settings import setting

RANGES = ("traffic_mix", "traffic_level", "symbols_per_word", "efficiency")
FIT_COLUMNS = ("fit_low", "fit_high", "fit_slope", "fit_middle")


@dataclass
class SpectrumSettings:
    lambda_rule: str = setting(
        "fixed",
        "The share λ of the reward that is cooperative is either fixed, or rises as the system's "
        "quality of experience (QoE) falls.",
        choices=("fixed", "dynamic"),
        training_only=True,
    )
    fixed_lambda: float = setting(
        0.0,
        "With lambda_rule=fixed, this share λ of the reward is cooperative.",
        low=0,
        high=1,
        training_only=True,
    )
    lambda_slope: float = setting(
        10.0, "A dynamic λ rises this steeply as the system's QoE falls.", training_only=True
    )
    lambda_threshold: float = setting(
        0.7, "A dynamic λ is a half at this QoE of the system.", training_only=True
    )
    comp_self: float = setting(
        0.8, "A competitive reward gives this weight to the agent's own QoE.", training_only=True
    )
    comp_sys: float = setting(
        0.2, "A competitive reward gives this weight to the system's QoE.", training_only=True
    )
    episode_steps: int = setting(25, "An episode lasts this many steps.", low=1)
    first_qoe: float = setting(
        0.5, "An episode begins as if the last system QoE was this.", low=0, high=1
    )

    users: int = setting(3, "Each group has this many users.", low=1, high=1024)
    subcarriers: int = setting(16, "The groups share this many subcarriers.", low=1, high=4096)
    bandwidth: float = setting(180.0, "Each subcarrier has this bandwidth, in kHz.", above=0)
    noise_density: float = setting(-174.0, "The noise has this power density, in dBm/Hz.")
    power: float = setting(20.0, "The base station has this much power in all, in dBm.")
    cell_radius: float = setting(500.0, "The cell has this radius, in m.", above=0)
    nearest_user: float = setting(
        35.0, "Users are at least this far from the base station, in m.", above=0
    )
    loss_at_1km: float = setting(128.1, "This is the path loss at 1 km, in dB.")
    loss_per_decade: float = setting(37.6, "Ten times the distance loses this many more dB.")
    shadowing: float = setting(6.0, "Each user's shadowing has this std, in dB.", low=0)
    snr_centre: float = setting(10.0, "A signal-to-noise ratio (SNR) of this many dB reads as 0.")
    snr_scale: float = setting(10.0, "This many dB of SNR are observed as one unit.", above=0)
    snr_clip: float = setting(3.0, "An observed SNR is clipped to ± this many units.", above=0)

    traffic_mix: list[float] = setting(
        [0.1, 0.9],
        "The semantic group's share of the traffic is drawn from this range.",
        above=0,
        high=0.999,
    )
    traffic_level: list[float] = setting(
        [0.8, 1.2], "The total traffic is drawn from this range, where 1 is usual.", above=0
    )
    semantic_need: float = setting(
        260.0,
        "At the usual load, a semantic user needs this many thousand semantic units a second.",
        above=0,
    )
    bit_need: float = setting(1000.0, "A bit user usually needs this many kbit/s.", above=0)
    symbols_per_word: list[float] = setting(
        [3.0, 12.0], "The semantic agent's coding spans this range of symbols for a word.", above=0
    )
    efficiency: list[float] = setting(
        [0.5, 6.0], "The bit agent's coding spans this range, in bit/s/Hz.", above=0
    )
    units_per_word: float = setting(4.0, "A word carries this many semantic units.", above=0)
    rate_slope: float = setting(8.0, "QoE rises this steeply as a user's rate meets its need.")
    success_slope: float = setting(1.0, "Each dB adds this to a bit link's log-odds of success.")
    similarity_target: float = setting(0.85, "Text of this similarity halves a user's QoE.")
    similarity_slope: float = setting(20.0, "QoE rises this steeply at similarity_target.")

    # These are a logistic fit to the DeepSC similarity data of Yan, Qin, Zhang, Li and Li (2022).
    fit_symbols: list[float] = setting(
        [3.0, 4.0, 5.0, 6.0, 8.0, 12.0],
        "Each curve of similarity against SNR is for this many symbols a word, in rising order.",
    )
    fit_low: list[float] = setting(
        [0.417, 0.409, 0.419, 0.423, 0.413, 0.442],
        "Each similarity curve falls to this value at a low SNR.",
    )
    fit_high: list[float] = setting(
        [0.919, 0.971, 0.975, 0.973, 0.977, 0.974],
        "Each similarity curve rises to this value at a high SNR.",
    )
    fit_slope: list[float] = setting(
        [0.361, 0.508, 0.558, 0.618, 0.652, 0.737],
        "Each similarity curve has this steepness, per dB.",
    )
    fit_middle: list[float] = setting(
        [10.03, 6.42, 4.25, 2.83, 0.65, -0.13],
        "Each similarity curve is halfway up at this SNR, in dB.",
    )

    def __post_init__(self) -> None:
        for name in RANGES:
            ends = getattr(self, name)
            if len(ends) != 2 or ends[0] > ends[1]:
                raise UserError(f"env.{name} must be [LOWEST, HIGHEST], not {ends}.")
        if not self.fit_symbols or any(a >= b for a, b in pairwise(self.fit_symbols)):
            raise UserError(f"env.fit_symbols must be rising numbers, not {self.fit_symbols}.")
        for name in FIT_COLUMNS:
            if len(getattr(self, name)) != len(self.fit_symbols):
                raise UserError(f"env.{name} needs one number for each of env.fit_symbols.")
        if self.nearest_user > self.cell_radius:
            raise UserError("env.nearest_user is outside env.cell_radius. Lower the first.")
