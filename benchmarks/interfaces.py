"""Every feature through every interface, small and large, to show the slowest path.

    NUMBA_NUM_THREADS=1 python -m benchmarks.interfaces [SECTION ...]

The sections are start, containers, features, files and commands. Times are CPU time. The service
has its own benchmarks, in `benchmarks.service`.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import kernelbandits as kb
from kernelbandits.report.page import write_page
from kernelbandits.tables.reader import read_table

SIZES = [(2_000, 20, 2), (2_000, 20, 200), (50_000, 200, 2)]  # rows, columns, arms
SINGLE_ROW_COUNT = 300
TIMEOUT_SECONDS = 3600
FIRST_CALL_SCRIPT = """
import numpy as np, kernelbandits as kb
x = np.random.default_rng(0).normal(size=(300, 5))
kb.simulate(kb.AdaptiveSparkle(2, seed=0), x, x[:, :2])
"""


def make_log(row_count, width, arms, mixed=True):
    """Contexts, arms and rewards. If `mixed`, a fifth of the columns are text."""
    rng = np.random.default_rng(7)
    x, arm_indices = rng.normal(size=(row_count, width)), rng.integers(arms, size=row_count)
    rewards = np.cos(x[:, 0] + 2 * arm_indices) + 0.5 * x[:, 1] + rng.normal(0, 0.5, row_count)
    levels = pl.Series([f"level {i}" for i in range(12)])
    columns = {
        f"c{j}": levels[rng.integers(12, size=row_count)]
        if mixed and j % 5 == 4
        else x[:, j].round(4)
        for j in range(width)
    }
    return pl.DataFrame(columns), arm_indices, rewards


def measure_cpu_time(function, min_total_seconds=0.1):
    """The least time of a call, among those that fit into `min_total_seconds` seconds."""
    times = []
    while sum(times) < min_total_seconds:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def get_children_cpu_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_process(*arguments, **environment):
    start_time = get_children_cpu_time()
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr}")
    return get_children_cpu_time() - start_time


def format_duration(duration):
    scale, unit = (1, "s") if duration >= 1 else (1e-3, "ms") if duration >= 1e-3 else (1e-6, "µs")
    return f"{float(f'{duration / scale:.2g}'):g} {unit}"


def print_table(header, rows):
    print("|", " | ".join(header), "|\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        cells = [cell if isinstance(cell, str) else format_duration(cell) for cell in row]
        print("|", " | ".join(cells), "|", flush=True)
    print()


def print_by_size(title, measure):
    results = [measure(*size) for size in SIZES]
    header = [title, *(f"{row_count:,} x {width}, {arms} arms" for row_count, width, arms in SIZES)]
    print_table(header, ([name, *(result[name] for result in results)] for name in results[0]))


def benchmark_start(directory):
    first_call = partial(
        measure_process, "-c", FIRST_CALL_SCRIPT, NUMBA_CACHE_DIR=str(directory / "cache")
    )
    rows = {
        "Python alone": measure_process("-c", "pass"),
        "`import kernelbandits`": measure_process("-c", "import kernelbandits"),
        "`kernelbandits --help`": measure_process("-m", "kernelbandits", "--help"),
        "300 rounds, cold compile cache": first_call(),
        "300 rounds, warm compile cache": first_call(),
    }
    print_table(["A new process", "time"], rows.items())


def benchmark_containers(_):
    def measure(row_count, width, arms):
        results = {}
        for mixed in (False, True):
            frame, arm_indices, rewards = make_log(row_count, width, arms, mixed)
            policy = kb.AdaptiveSparkle(arms, seed=0)
            policy.learn_many(frame, arm_indices, rewards)
            pandas, head = frame.to_pandas(), frame.head(SINGLE_ROW_COUNT)
            single_rows = {
                "mapping": head.to_dicts(),
                "pandas row": [*map(pandas.iloc.__getitem__, range(SINGLE_ROW_COUNT))],
            }
            tables = {"pandas": pandas, "Polars": frame, "Arrow": frame.to_arrow()}
            if not mixed:
                single_rows = {"array": list(head.to_numpy(order="c"))} | single_rows
                tables = {"array": frame.to_numpy(order="c")} | tables
            kind = "mixed" if mixed else "numbers"
            for name, contexts in single_rows.items():
                results[f"`choose`, {name}, {kind}"] = (
                    measure_cpu_time(partial(choose_each, policy, contexts)) / SINGLE_ROW_COUNT
                )
            for name, table in tables.items():
                results[f"`choose_many`, {name}, {kind}"] = (
                    measure_cpu_time(partial(policy.choose_many, table)) / row_count
                )
            dictionaries = partial(policy.choose_many, single_rows["mapping"])
            results[f"`choose_many`, 300 mappings, {kind}"] = (
                measure_cpu_time(dictionaries) / SINGLE_ROW_COUNT
            )
        return results

    measure(SINGLE_ROW_COUNT, 5, 2)  # loads compiled code
    print_by_size("One decision", measure)


def choose_each(policy, contexts):
    for context in contexts:
        policy.choose(context)


def benchmark_features(directory):
    def measure(row_count, width, arms):
        frame, arm_indices, rewards = make_log(row_count, width, arms)
        policy, row, path = (
            kb.AdaptiveSparkle(arms, seed=0),
            frame.row(0, named=True),
            directory / "policy.kb",
        )
        policy.learn_many(frame, arm_indices, rewards)
        head = frame.head(2000)
        reward_matrix = np.cos(head["c0"].to_numpy()[:, None] + 2 * np.arange(arms))
        calls = {
            "`learn_many`": lambda: policy.fresh().learn_many(frame, arm_indices, rewards),
            "`simulate`, 2,000 rounds": lambda: kb.simulate(policy.fresh(), head, reward_matrix),
            "`predict`, all rows": lambda: policy.predict(frame),
            "`explain`, one row": lambda: policy.explain(row),
            "`save`": lambda: policy.save(path),
            "`load`": lambda: kb.load(path),
            "the report's page": lambda: write_page(policy, directory / "page.html"),
        }
        return {name: measure_cpu_time(call) for name, call in calls.items()}

    measure(300, 5, 2)  # loads compiled code and Matplotlib
    print_by_size("In Python, on a mixed Polars table", measure)


def benchmark_files(directory):
    def measure(row_count, width, kind):
        frame, path = make_log(row_count, width, 2)[0], directory / f"table.{kind}"
        write, read = {
            "csv": (frame.write_csv, pl.read_csv),
            "parquet": (frame.write_parquet, pl.read_parquet),
            "jsonl": (frame.write_ndjson, pl.read_ndjson),
            "xlsx": (frame.write_excel, pl.read_excel),
        }[kind]
        write(path)
        calls = [partial(read_table, path), partial(read, path)]
        repeats = [[measure_cpu_time(call) for call in calls] for _ in range(3)]  # interleaved
        checked, unchecked = np.min(repeats, axis=0)
        return (
            f"{kind}, {row_count:,} x {width:,}",
            checked,
            unchecked,
            f"{checked / unchecked:.1f}",
        )

    cases = [(20_000, 50, "csv"), (200_000, 50, "csv"), (2_000, 3_000, "csv")]
    cases += [(200_000, 50, "parquet"), (20_000, 50, "jsonl"), (5_000, 20, "xlsx")]
    print_table(
        ["Reading", "`read_table`", "Polars, unchecked", "ratio"],
        (measure(*case) for case in cases),
    )


def benchmark_commands(directory):
    def measure(row_count, width, arms):
        frame, arm_indices, rewards = make_log(row_count, width, arms)
        log, policy, sheet = directory / "log.csv", directory / "policy.kb", directory / "sheet.csv"
        frame.with_columns(arm=arm_indices, reward=rewards).write_csv(log)
        frame[:, :4].with_columns(reward=rewards).head(row_count // 50).write_csv(sheet)
        log_arguments = [log, "--arm", "arm", "--reward", "reward"]
        arguments_by_command = {
            "columns": [log],
            "train": [*log_arguments, "-o", policy],
            "decide": [policy, log],
            "report": [policy, "-o", directory / "page.html"],
            "evaluate": [*log_arguments, "--propensity", 1 / arms],
            "suggest": [sheet, "--maximize", "reward"],
        }
        return {
            f"`{name}`": measure_process("-m", "kernelbandits", name, *arguments)
            for name, arguments in arguments_by_command.items()
        }

    print_by_size("A command on CSV, start to finish", measure)


if __name__ == "__main__":
    sections = {
        "start": benchmark_start,
        "containers": benchmark_containers,
        "features": benchmark_features,
        "files": benchmark_files,
        "commands": benchmark_commands,
    }
    with tempfile.TemporaryDirectory() as directory:
        for section in sys.argv[1:] or sections:
            sections[section](Path(directory))
