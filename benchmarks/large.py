"""Plants that are large, each in a way of its own, with the parameter that fails."""

from dataclasses import replace

from tests.rlabc.plants import SPRING, Plant, steps, tones


def masses(count: int, measured: range) -> Plant:
    """In a row, each on its own spring, and pulled at the end."""
    pulls = ["f0 = k0*x0", *(f"f{n} = k{n}*(x{n} - x{n - 1})" for n in range(1, count)), f"f{count} = 10*u"]
    motions = [f"x{n}' = v{n}\nv{n}' = f{n + 1} - f{n} - c*v{n}" for n in range(count)]
    springs = {f"k{n}": 150 + 20 * (n % 3) for n in range(count)}
    ranges = dict.fromkeys(springs, (10, 1500)) | {"c": (0.1, 10)}
    noise = {f"x{n}": 0.003 for n in measured}
    return Plant(
        {"row": "\n".join(pulls + motions)}, ranges, springs | {"c": 1.2}, noise, 0.02, tones, "linear"
    )


def tanks(count: int) -> Plant:
    """Each drains into the next, and all are measured."""
    flows = ["b*u", *(f"a{n}*sqrt(h{n})" for n in range(count))]
    equations = "\n".join(f"h{n}' = {flows[n]} - {flows[n + 1]}" for n in range(count))
    truth, levels = (
        {f"a{n}": 0.3 + 0.02 * (n % 4) for n in range(count)} | {"b": 1},
        [f"h{n}" for n in range(count)],
    )
    return Plant(
        {"cascade": equations},
        dict.fromkeys(truth, (0.03, 3)),
        truth,
        dict.fromkeys(levels, 0.03),
        1.0,
        lambda rng, t: steps(rng, t, 0.3, 1, 40),
        start=dict.fromkeys(levels, 4),
    )


SIGNED = replace(SPRING, ranges={"c": (-20, 20), "k": (-2000, 2000), "k3": (-2000, 2000)})
PLANTS = {
    "10 masses, 3 sensors": (masses(10, range(3, 10, 3)), "c"),
    "20 tanks, 20 sensors": (tanks(20), "a3"),
    "a spring whose ranges let it be unstable": (SIGNED, "k"),
}
