"""The conditional estimator and Eq. 4 against the matmul floor of the paper's simulation."""

import functools
import statistics

import jax
import numpy as np
import typer

from consistency_jax import formula_consistency, normal, rademacher, simulate, uniform

from .clocks import describe_machine, matmul_rate, run_command, seconds

ITEMS, DIM, SIZES, TOLERANCE, PAPER_TRIALS = 10**6, 128, np.arange(2, 51), 0.002, 1000


def main(commands: bool = True) -> None:
    """The time with compilation is a command's, or else that of the first call in this process."""
    laws = {"normal": normal(), "rademacher": rademacher(), "uniform": uniform()}
    run = functools.partial(simulate, jax.random.key(0), dim=DIM, k=SIZES)
    rates, times = [matmul_rate()], {}
    for names in (["normal"], list(laws)):
        call = functools.partial(run, [laws[n] for n in names], items=ITEMS, tolerance=TOLERANCE)
        jax.clear_caches()
        cold = seconds(call)
        if commands:
            flags = ",".join(names), "--items", ITEMS, "--dim", DIM, "--tolerance", TOLERANCE
            done = [
                run_command("consistency", "simulate", "--distribution", *flags) for _ in range(3)
            ]
            cold = statistics.median(each.result["seconds"] for each in done)
        times[tuple(names)] = seconds(call, 3), cold
        rates.append(matmul_rate())
    rate = statistics.median(rates)
    print(describe_machine(rate))
    for chosen, (warm_time, cold_time) in times.items():
        floor = len(chosen) * len(SIZES) * PAPER_TRIALS * 2 * ITEMS * DIM / rate
        print(
            f"{', '.join(chosen)}: floor {floor:.0f} s; "
            f"warm {warm_time:.2f} s ({floor / warm_time:.0f} × faster); "
            f"with compilation {cold_time:.1f} s ({floor / cold_time:.0f} ×)"
        )

    formula = functools.partial(formula_consistency, normal(), items=ITEMS, dim=DIM, k=SIZES)
    print(f"One Eq. 4 curve: first call {seconds(formula):.2f} s, warm {seconds(formula, 5):.3f} s")

    for name, law in laws.items():
        trials = 4000 if name == "normal" else 100
        runs = [functools.partial(run, law, items=items, trials=trials) for items in (1e3, 1e12)]
        rounds = [[seconds(one) for one in runs] for _ in range(7)]
        small, large = np.median(rounds, 0) / (trials * len(SIZES)) * 1e6
        print(
            f"{name}: {small:.1f} µs a trial at N = 1e3, "
            f"{large:.1f} at 1e12 ({large / small - 1:+.0%})"
        )


if __name__ == "__main__":
    typer.run(main)
