"""The default run in workers, and on the drone's other forms: one seed each."""

from benchmarks.runs import print_table, score, side_by_side, train

EPISODES = 200
VARIANTS = (
    "env.vectorize=subproc",
    "env.airframe=crazyflie",
    "env.control=motors",
    "env.sensor_noise=0.05",
    "env.mass_spread=0.2 env.thrust_spread=0.2",
    "env.target_speed=0.5",
    "env.hide_velocity=true",
)


def row(overrides: str) -> list[str]:
    run = train(f"{overrides} threads=1", most_seconds=1200)
    result = score(run, EPISODES)
    distance = result["final_distance"]
    return [
        f"`{overrides}`",
        f"{result['success_rate']:.3f}",
        "all crash" if distance is None else f"{distance:.3f} m",
        f"{result['return_mean']:.0f} ± {result['return_std']:.0f}",
    ]


if __name__ == "__main__":
    print_table(["Run", "Success", "Final distance", "Return"], side_by_side(row, VARIANTS))
