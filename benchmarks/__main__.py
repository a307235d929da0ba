"""Benchmark Matrix against its peers. docs/benchmarks.md describes the method."""

import argparse
import json
import os
import platform
import resource
import sys
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import caching, chart, comparison, load, matrix_only, scaling, servers
from benchmarks.metrics import Results, format_table
from benchmarks.peers import PEERS
from benchmarks.servers import MATRIX, RunningServer
from benchmarks.sizes import FULL, SMOKE, Sizes
from tests.support.server import ROOT

CHART_PATH = ROOT / "docs" / "images" / "benchmark.svg"
OPEN_FILE_LIMIT = 10_000
FIRST_TOKEN_BENCHMARK = "first-token"
MATRIX_ONLY_BENCHMARKS = matrix_only.BENCHMARKS | caching.BENCHMARKS | scaling.BENCHMARKS

ServerFactory = Callable[[], AbstractContextManager[RunningServer]]
Measurement = Coroutine[None, None, dict[str, float]]


class BenchmarkRun:
    """The results and failures of one run."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.results: Results = {}
        self.failures: list[str] = []

    @contextmanager
    def track_benchmark(self, label: str) -> Iterator[None]:
        """Print the duration of the block. Record an exception as a failure, so that later benchmarks still run."""
        start_time = time.monotonic()
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{label}: {error!r}")
        print(f"{label} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)

    def record_metrics(self, server_name: str, benchmark: str, coroutine: Measurement) -> None:
        """Run `coroutine`, and store the metrics that it returns under `server_name`."""
        with self.track_benchmark(f"{server_name}, {benchmark}"):
            for key, value in uvloop.run(coroutine).items():
                self.results.setdefault(key, {})[server_name] = value

    def compare_first_token(self, server_factories: dict[str, ServerFactory]) -> None:
        """Start all servers, and store the time to first token of each."""
        with self.track_benchmark(FIRST_TOKEN_BENCHMARK), ExitStack() as stack:
            running_servers = {name: stack.enter_context(start()) for name, start in server_factories.items()}
            self.results |= uvloop.run(comparison.measure_first_token(running_servers, self.sizes))

    def run_benchmarks(self, server_name: str, benchmarks: list[str], start_server: ServerFactory) -> None:
        """Start one server, warm it up, and run the named comparison benchmarks on it."""
        if benchmarks:
            with start_server() as server:
                uvloop.run(load.warm_up(server))
                for benchmark in benchmarks:
                    self.record_metrics(server_name, benchmark, comparison.BENCHMARKS[benchmark](server, self.sizes))


def parse_arguments() -> argparse.Namespace:
    """Parse the command line. For a full run, `--chart` defaults to the README's chart."""
    benchmarks = [*comparison.BENCHMARKS, FIRST_TOKEN_BENCHMARK, *MATRIX_ONLY_BENCHMARKS]
    peers = [peer.name.lower() for peer in PEERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks, help="the benchmarks to run")
    parser.add_argument("--peers", nargs="+", choices=[*peers, "none"], default=peers)
    parser.add_argument("--smoke", action="store_true", help="use minimal sizes, only to check that it runs")
    parser.add_argument("--json", type=Path, help="also write the metrics to this file")
    parser.add_argument("--chart", type=Path, help="write the chart to this file; a full run writes the README's")
    arguments = parser.parse_args()
    if (arguments.only, arguments.peers, arguments.smoke, arguments.chart) == (benchmarks, peers, False, None):
        arguments.chart = CHART_PATH
    return arguments


def main() -> None:
    """Run the selected benchmarks, and report the results."""
    arguments = parse_arguments()
    os.environ.pop("DATABASE_URL", None)  # always use a new embedded PostgreSQL, whose settings are known
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, OPEN_FILE_LIMIT), hard_limit))
    peers = [peer for peer in PEERS if peer.name.lower() in arguments.peers]
    benchmarks = [benchmark for benchmark in comparison.BENCHMARKS if benchmark in arguments.only]
    for peer in peers if benchmarks or FIRST_TOKEN_BENCHMARK in arguments.only else ():
        peer.ensure_virtualenv()  # install first, so that an installation error does not abort a partial run
    run = BenchmarkRun(SMOKE if arguments.smoke else FULL)
    with servers.run_model() as env:
        # The peers load no embedder, so idle memory is compared without one. All other benchmarks load it.
        without_embedder = partial(servers.run_matrix, {**env, "MATRIX_EMBEDDER": "none"})
        run.run_benchmarks(MATRIX, [name for name in benchmarks if name == "idle"], without_embedder)
        run.run_benchmarks(MATRIX, [name for name in benchmarks if name != "idle"], partial(servers.run_matrix, env))
        peer_factories = {peer.name: partial(servers.run_peer, peer, env) for peer in peers}
        for name, start_server in peer_factories.items():
            run.run_benchmarks(name, benchmarks, start_server)
        if FIRST_TOKEN_BENCHMARK in arguments.only:
            run.compare_first_token({MATRIX: partial(servers.run_matrix, env), **peer_factories})
        for benchmark, measure in MATRIX_ONLY_BENCHMARKS.items():
            if benchmark in arguments.only:
                run.record_metrics(MATRIX, benchmark, measure(env, run.sizes))
    report_results(run, arguments, [MATRIX, *(peer.name for peer in peers)])


def report_results(run: BenchmarkRun, arguments: argparse.Namespace, server_names: list[str]) -> None:
    """Print the results table, write the requested files, and exit with an error if a benchmark failed."""
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    caption = "Smoke run: the values are not valid." if arguments.smoke else f"One run of make bench on {machine}."
    print(f"\n{format_table(run.results, server_names)}\n\n{caption}")
    if arguments.json:
        arguments.json.write_text(json.dumps(run.results, indent=2))
    if arguments.chart and not run.failures and run.results.keys() & chart.PANEL_METRICS:
        arguments.chart.parent.mkdir(parents=True, exist_ok=True)
        arguments.chart.write_text(chart.render_svg(run.results, caption))
    if run.failures:
        sys.exit("\n".join(["Failed:", *run.failures]))


if __name__ == "__main__":
    main()
