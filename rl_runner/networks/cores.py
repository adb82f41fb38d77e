"""The config class of each general choice of `network`."""

from rl_runner.networks.cfc import CfcConfig
from rl_runner.networks.ltc import LtcConfig
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.normed_mlp import NormedMlpConfig
from rl_runner.networks.recurrent import GruConfig, LstmConfig

CORES: dict[str, type] = {
    "mlp": MlpConfig,
    "normed_mlp": NormedMlpConfig,
    "ltc": LtcConfig,
    "cfc": CfcConfig,
    "lstm": LstmConfig,
    "gru": GruConfig,
}
