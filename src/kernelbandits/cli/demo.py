"""`kernelbandits demo`."""

from kernelbandits.cli import options
from kernelbandits.cli.simulate import print_runs, run_policies

_POLICIES = (options.DEFAULT_POLICY, "sparkle", "uniform")


def demo(seed: options.Seed = 0) -> None:
    """Play a simulated problem and a real table; needs no files."""
    import numpy as np
    from sklearn.datasets import load_breast_cancer

    from kernelbandits.evaluation.problems import sines

    print("The first run takes longer, as it compiles the models.\n")
    print("The SPARKLE paper's problem: 3,000 rounds, 2 arms, 20 columns; x2, x3 and x4 matter.")
    contexts, means, rewards = sines(3000, arms=2, sparsity=2, columns=20, seed=seed)
    named_contexts = {f"x{j}": column for j, column in enumerate(contexts.T, 1)}
    print_runs(
        run_policies(_POLICIES, ["arm 1", "arm 2"], named_contexts, rewards, seed, means=means)
    )

    cancer = load_breast_cancer()
    row_count, width = cancer.data.shape
    print(f"\nWisconsin breast cancer (Wolberg et al., UCI): {row_count} rows, {width} columns.")
    print("The policy chooses a diagnosis, and observes only whether it was correct.")
    named_contexts = dict(zip(cancer.feature_names.tolist(), cancer.data.T, strict=True))
    arms = cancer.target_names.tolist()
    print_runs(
        run_policies(
            _POLICIES, arms, named_contexts, np.eye(len(arms))[cancer.target], seed, shuffle=seed
        )
    )
    print("\nNow try your own table: kernelbandits simulate TABLE --label COLUMN")
