"""The tests of the numerical core, compiled as for users, on the device that JAX finds."""

import os
import subprocess
import sys

_ON_ANY_DEVICE = [
    *(
        f"tests/consistency/test_{name}.py"
        for name in ("search", "precision", "screen", "exclusions", "masks", "theory")
    ),
    *(f"tests/protomf/test_{name}.py" for name in ("model", "evaluation")),
]
_MOST_WORKERS = 12


def main() -> None:
    """Run it from a checkout."""
    workers = str(min(_MOST_WORKERS, os.cpu_count() or 1))
    line = [sys.executable, "-m", "pytest", "-q", "-n", workers, "--optimized", *_ON_ANY_DEVICE]
    done = subprocess.run(line, stdout=subprocess.PIPE, text=True)
    sys.stderr.write(done.stdout)
    print("Tests against oracles:", done.stdout.splitlines()[-1] if done.stdout else "not run")
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
