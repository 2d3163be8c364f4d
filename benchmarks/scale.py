"""Large logs: how time grows, LightGBM beside it, and memory and traffic out of core.

    NUMBA_NUM_THREADS=1 python -m benchmarks.scale [PART ...]

The parts are growth, decide, commands, parquet, csv and network. Times are CPU time, and
LightGBM gets as many threads as NUMBA_NUM_THREADS. `commands`, `parquet` and `csv` need Linux, and
up to 4 GB of temporary files.
"""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import process_time

import lightgbm
import numba
import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetWriter, write_table

import kernelbandits as kb
from benchmarks.interfaces import (
    TIMEOUT_SECONDS,
    get_children_cpu_time,
    measure_cpu_time,
    print_table,
)
from kernelbandits.observations.partitions import Partition

ARM_COUNT = 3
TEST_ROW_COUNT = 50_000
PEAK_MEMORY_SCRIPT = """
import atexit, pathlib, re, sys
from kernelbandits.cli.app import main
def print_peak_memory():
    status = pathlib.Path("/proc/self/status").read_text()
    print(re.search(r"VmHWM:\\s*(\\d+)", status)[1], file=sys.stderr)
atexit.register(print_peak_memory)
main()
"""


def compute_expected_rewards(x):
    """Additive: two effects that all arms share, and a wave, a step and a slope for each."""
    common = np.tanh(x[:, 0]) + 0.3 * x[:, 1] ** 2
    waves, steps, slopes = (
        x[:, start : start + ARM_COUNT] for start in (2, 2 + ARM_COUNT, 2 + 2 * ARM_COUNT)
    )
    return common[:, None] + np.sin(2 * waves) + 0.5 * (steps > 0.5) + 0.2 * slopes


def make_log(row_count, width, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, width), np.float32)
    arms = rng.integers(ARM_COUNT, size=row_count)
    means = compute_expected_rewards(x)[np.arange(row_count), arms]
    return x, arms, means + rng.normal(size=row_count)


def compute_policy_value(probabilities, x):
    return (probabilities * compute_expected_rewards(x)).sum(axis=1).mean()


def compute_greedy_probabilities(predictions):
    return np.eye(ARM_COUNT)[predictions.argmax(axis=1)]


def time_call(function, *arguments):
    start = process_time()
    return function(*arguments), process_time() - start


def train_policy(*log):
    policy = kb.AdaptiveSparkle(ARM_COUNT, seed=0)
    policy.learn_many(*log)
    return policy


def train_lightgbm(x, arms, rewards):
    """One model an arm at its defaults, 100 trees of 31 leaves. Returns their batch prediction."""
    threads = numba.config.NUMBA_NUM_THREADS
    models = [
        lightgbm.LGBMRegressor(n_jobs=threads, verbose=-1).fit(x[arms == arm], rewards[arms == arm])
        for arm in range(ARM_COUNT)
    ]
    return lambda x: np.column_stack([m.booster_.predict(x, num_threads=threads) for m in models])


def benchmark_growth():
    def measure(row_count, width):
        log = make_log(row_count, width)
        policy, learning = time_call(train_policy, *log)
        return np.array(
            [learning, measure_cpu_time(lambda: policy.choose_many(log[0]), min_total_seconds=0.3)]
        )

    times = {shape: measure(*shape) for shape in [(50_000, 200), (500_000, 200), (50_000, 2_000)]}
    print_table(
        ["Log", "`learn_many`", "`choose_many`"],
        (
            [f"{row_count:,} x {width:,}"]
            + [
                f"{a:.3f} s ({a / b:.1f} times)"
                for a, b in zip(time, times[50_000, 200], strict=True)
            ]
            for (row_count, width), time in times.items()
        ),
    )


def benchmark_decide():
    log, x = make_log(50_000, 200), make_log(TEST_ROW_COUNT, 200, seed=1)[0]
    deciders = {"`choose_many`": train_policy(*log).choose_many, "LightGBM": train_lightgbm(*log)}
    rates = {
        name: len(x) / measure_cpu_time(lambda f=f: f(x), min_total_seconds=2)
        for name, f in deciders.items()
    }
    print_table(
        ["50,000 x 200", "decisions a second", "over LightGBM"],
        ([name, f"{rate:,.0f}", f"{rate / rates['LightGBM']:.1f}"] for name, rate in rates.items()),
    )


def build_table(x, arms, rewards):
    return pa.table({f"x{j}": c for j, c in enumerate(x.T)} | {"arm": arms, "reward": rewards})


def measure_command(*arguments):
    """The time and the peak memory of `kernelbandits`."""
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments]
    start_time = get_children_cpu_time()
    result = subprocess.run(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    return [
        get_children_cpu_time() - start_time,
        f"{1024 * int(result.stderr.split()[-1]) / 1e9:.2f} GB",
    ]


def read_log(path):
    frame = pl.read_parquet(path)
    return frame[:, :-2].to_numpy(), frame["arm"].to_numpy(), frame["reward"].to_numpy()


def evaluate_lightgbm(x, arms, rewards):
    """The doubly robust value of its greedy policy, with the cheapest cross-fitting: two folds."""
    predictions = np.empty((len(x), ARM_COUNT))
    even, odd = slice(0, None, 2), slice(1, None, 2)
    for train, test in ((even, odd), (odd, even)):
        predictions[test] = train_lightgbm(x[train], arms[train], rewards[train])(x[test])
    residuals = rewards - predictions[np.arange(len(x)), arms]
    is_greedy = predictions.argmax(axis=1) == arms
    return np.mean(predictions.max(axis=1) + ARM_COUNT * is_greedy * residuals)


def benchmark_commands():
    """From a Parquet file to the result. LightGBM's times exclude starting Python."""
    x = make_log(TEST_ROW_COUNT, 200, seed=1)[0]
    with tempfile.TemporaryDirectory() as directory:
        log, policy_path = Path(directory, "log.parquet"), Path(directory, "policy.kb")
        write_table(build_table(*make_log(1_000_000, 200)), log, use_dictionary=False)
        arguments = [log, "--arm", "arm", "--reward", "reward"]
        train_seconds, _ = measure_command("train", *arguments, "-o", policy_path)
        predict, lightgbm_train_seconds = time_call(lambda: train_lightgbm(*read_log(log)))
        evaluate_seconds, _ = measure_command("evaluate", *arguments, "--propensity", "1/3")
        _, lightgbm_evaluate_seconds = time_call(lambda: evaluate_lightgbm(*read_log(log)))
        probabilities = (
            kb.load(policy_path).probabilities(x),
            compute_greedy_probabilities(predict(x)),
        )
    times = {
        "`train`": (train_seconds, lightgbm_train_seconds),
        "`evaluate`": (evaluate_seconds, lightgbm_evaluate_seconds),
    }
    rows = [[name, own, peer, f"{peer / own:.1f}"] for name, (own, peer) in times.items()]
    rows.append(["policy value", *(f"{compute_policy_value(p, x):.4f}" for p in probabilities), ""])
    print_table(["1,000,000 x 200, Parquet", "kernelbandits", "LightGBM", "ratio"], rows)


def measure_streaming(name, open_writer, millions, include_decide):
    test = make_log(TEST_ROW_COUNT, 100, seed=millions)
    with tempfile.TemporaryDirectory() as directory:
        log, policy_path = Path(directory, name), Path(directory, "policy.kb")
        with open_writer(log, build_table(*test).schema) as writer:
            for seed in range(millions):
                writer.write_table(build_table(*make_log(1_000_000, 100, seed)))
        log_arguments = ["--arm", "arm", "--reward", "reward"]
        rows = [["`train`", *measure_command("train", log, *log_arguments, "-o", policy_path)]]
        if include_decide:
            rows.append(["`decide`", *measure_command("decide", policy_path, log)])
        title = f"{name}, {millions},000,000 x 100, {log.stat().st_size / 1e9:.1f} GB"
        print_table([title, "time", "peak memory"], rows)
        x = test[0]
        share = compute_policy_value(
            kb.load(policy_path).probabilities(x), x
        ) / compute_policy_value(compute_greedy_probabilities(compute_expected_rewards(x)), x)
    print(f"The policy earns {share:.2%} of the best possible.\n")


def benchmark_parquet():
    """Row groups have a million rows, as Arrow writes them by default."""
    measure_streaming(
        "log.parquet", partial(ParquetWriter, use_dictionary=False), 10, include_decide=False
    )


def benchmark_csv():
    measure_streaming("log.csv", CSVWriter, 2, include_decide=True)


def benchmark_network():
    """Pickled sizes of what Dask's tasks take and return, with the log in 100 partitions."""
    import dask.dataframe as dd
    from dask.callbacks import Callback

    log = build_table(*make_log(2_000_000, 100)).to_pandas()
    contexts, frame, passes = list(log)[:-2], dd.from_pandas(log, npartitions=100), []

    def record_size(key, result, *_):
        if isinstance(key, str) and not isinstance(
            result, Partition
        ):  # partitions are not transferred
            passes[-1][not key.startswith("call")].append(len(pickle.dumps(result)) / 1e6)

    policy = kb.AdaptiveSparkle(ARM_COUNT, seed=0)
    with Callback(start=lambda _: passes.append(([], [])), posttask=record_size):
        policy.learn_many(frame[contexts], frame.arm, frame.reward)
    print_table(
        ["Pass", "MB from one partition", "from all 100", "with all merges"],
        (
            [
                name,
                *(
                    f"{size:.3g}"
                    for size in (
                        max(partition_sizes),
                        sum(partition_sizes),
                        sum(partition_sizes + merge_sizes),
                    )
                ),
            ]
            for name, (partition_sizes, merge_sizes) in zip(
                ["check", "sample", "sum"], passes, strict=True
            )
        ),
    )
    size = len(pickle.dumps(policy._copy_for_inference()))
    print(f"The model that each worker gets: {size / 1e6:.2g} MB\n")


if __name__ == "__main__":
    train_policy(*make_log(140_000, 20)).choose_many(make_log(10, 20)[0])  # loads compiled code
    parts = {
        "growth": benchmark_growth,
        "decide": benchmark_decide,
        "commands": benchmark_commands,
        "parquet": benchmark_parquet,
        "csv": benchmark_csv,
        "network": benchmark_network,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
