"""Calibrate the chosen families and steps, and exit with an error if they fail."""

import argparse
import sys
import zlib
from pathlib import Path

import pandas as pd

from calibration.families import FAMILIES
from calibration.ranks import STEPS, Experiment
from calibration.uniformity import LEVEL, corrected, p_values

#: Fits every data set as if it had been seen twice.
WRONG = "wrong"


def experiment(name: str) -> Experiment:
    """The experiment on a family, or on the wrong model."""
    if name != WRONG:
        return Experiment(FAMILIES[name])
    right = FAMILIES["brownian"]
    return Experiment(right._replace(noise=right.noise / 2**0.5), source=right)


def main(arguments: list[str] | None = None) -> bool:
    """Print the p-values. True if the right models pass together and the wrong one fails."""
    parser, names = argparse.ArgumentParser("calibration", description=__doc__), [*FAMILIES, WRONG]
    parser.add_argument("--families", nargs="+", choices=names, default=names)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("output/calibration"))
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)

    right, passed = [], True
    for family in options.families:
        models = experiment(family)
        for step in options.steps:
            # Streams follow the names, so that a part of a run repeats its share of the whole.
            seed = [options.seed, zlib.crc32(f"{family} {step}".encode())]
            ranks = models.ranks(STEPS[step], options.replicates, seed)
            ranks.to_csv(options.folder / f"{family}-{step}.csv", index=False)
            p = p_values(ranks)
            listed = ", ".join(f"{name} {value:.2g}" for name, value in p.items())
            print(f"{family}, {step}: corrected p {corrected(p):.2g} ({listed})", flush=True)
            if family == WRONG:
                passed &= corrected(p) < LEVEL
            else:
                right.append(p)
    if right:
        together = pd.concat(right)
        print(f"All {len(together)} tests of right models: corrected p {corrected(together):.2g}")
        passed &= corrected(together) >= LEVEL
    print("Passed." if passed else "Failed.")
    return bool(passed)


if __name__ == "__main__":
    sys.exit(not main())
