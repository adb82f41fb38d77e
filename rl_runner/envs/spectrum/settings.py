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
        "How the share λ of cooperative reward is set.",
        choices=("fixed", "dynamic"),
        training_only=True,
    )
    fixed_lambda: float = setting(0.0, "λ under the fixed rule.", low=0, high=1, training_only=True)
    lambda_slope: float = setting(
        10.0, "How sharply a dynamic λ rises as system QoE falls.", training_only=True
    )
    lambda_threshold: float = setting(
        0.7, "The system QoE at which a dynamic λ is a half.", training_only=True
    )
    comp_self: float = setting(
        0.8, "Weight of an agent's own QoE in its competitive reward.", training_only=True
    )
    comp_sys: float = setting(0.2, "Weight of the system's QoE in it.", training_only=True)
    episode_steps: int = setting(25, "The time limit.", low=1)
    first_qoe: float = setting(0.5, "The previous system QoE, after a reset.", low=0, high=1)

    users: int = setting(3, "Users in each of the two groups.", low=1, high=1024)
    subcarriers: int = setting(16, "Subcarriers to share.", low=1, high=4096)
    bandwidth: float = setting(180.0, "Of one subcarrier, in kHz.", above=0)
    noise_density: float = setting(-174.0, "In dBm/Hz.")
    power: float = setting(20.0, "The base station's total, in dBm.")
    cell_radius: float = setting(500.0, "In m.", above=0)
    nearest_user: float = setting(35.0, "The least distance from the base station, in m.", above=0)
    loss_at_1km: float = setting(128.1, "Path loss at 1 km, in dB.")
    loss_per_decade: float = setting(37.6, "Further loss at ten times the distance, in dB.")
    shadowing: float = setting(6.0, "Deviation of each user's shadowing, in dB.", low=0)
    snr_centre: float = setting(10.0, "The SNR that is observed as 0, in dB.")
    snr_scale: float = setting(10.0, "Decibels to one observed unit.", above=0)
    snr_clip: float = setting(3.0, "Limit on an observed SNR, in those units.", above=0)

    traffic_mix: list[float] = setting(
        [0.1, 0.9], "Range of the semantic share of the traffic.", above=0, high=0.999
    )
    traffic_level: list[float] = setting([0.8, 1.2], "Range of the total traffic.", above=0)
    semantic_need: float = setting(260.0, "A semantic user's, at load 1, in ksut/s.", above=0)
    bit_need: float = setting(1000.0, "A bit user's, at load 1, in kbit/s.", above=0)
    symbols_per_word: list[float] = setting([3.0, 12.0], "Range of semantic coding.", above=0)
    efficiency: list[float] = setting([0.5, 6.0], "Range of bit coding, in bit/s/Hz.", above=0)
    units_per_word: float = setting(4.0, "Semantic units in a word.", above=0)
    rate_slope: float = setting(8.0, "How sharply QoE rises as the rate meets the need.")
    success_slope: float = setting(1.0, "How sharply a bit subcarrier succeeds, per dB.")
    similarity_target: float = setting(0.85, "The similarity that scores a half.")
    similarity_slope: float = setting(20.0, "How sharply QoE rises around it.")

    # A logistic fit to the DeepSC similarity data of Yan, Qin, Zhang, Li and Li (2022).
    fit_symbols: list[float] = setting(
        [3.0, 4.0, 5.0, 6.0, 8.0, 12.0], "Symbols per word of each similarity curve, rising."
    )
    fit_low: list[float] = setting([0.417, 0.409, 0.419, 0.423, 0.413, 0.442], "Their floors.")
    fit_high: list[float] = setting([0.919, 0.971, 0.975, 0.973, 0.977, 0.974], "Their ceilings.")
    fit_slope: list[float] = setting(
        [0.361, 0.508, 0.558, 0.618, 0.652, 0.737], "Their slopes, per dB."
    )
    fit_middle: list[float] = setting(
        [10.03, 6.42, 4.25, 2.83, 0.65, -0.13], "Their midpoints, in dB."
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
