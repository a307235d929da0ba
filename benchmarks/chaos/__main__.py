import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.chaos import checks
from benchmarks.chaos.history import History
from benchmarks.chaos.run import run_chaos

MAX_PRINTED_VIOLATIONS = 5


def print_summary(history: History) -> None:
    """Print the counts of turns, faults, outcomes, tool results and side effects."""
    frame_lists = [frames for _, _, frames in history.list_requests()]
    results = [frame["data"] for frames in frame_lists for frame in frames if frame["phase"] == "tool-result"]
    root_count = sum(len(session.get_root_requests()) for session in history.sessions)
    print(f"{root_count} turns and {len(frame_lists) - root_count} of sub-agents, in {len(history.sessions)} sessions")
    print("Faults:", _format_counts(fault.kind for fault in history.faults))
    print("Outcomes:", _format_counts(_get_outcome(frames[-1]) for frames in frame_lists))
    print("Tool results:", _format_counts(result.get("error", {}).get("code", "ok") for result in results))
    print(f"Side effects: {history.side_effects.total()}")
    if recovery_times := checks.get_recovery_times(history).values():
        print(
            f"Recovered after kill -9: {len(recovery_times)} turns, the slowest in {max(recovery_times) / 1000:.1f} s"
        )


def _get_outcome(frame: dict) -> str:
    return frame["data"]["code"] if frame["phase"] == "error" else frame["phase"]


def _format_counts(names) -> str:
    return ", ".join(f"{name} {count}" for name, count in Counter(names).most_common())


def save_artifacts(history: History, log: str) -> Path:
    """Write `history` and the servers' `log` to a new temporary directory, and return its path."""
    output_directory = Path(tempfile.mkdtemp(prefix="matrix-chaos-"))
    (output_directory / "servers.log").write_text(log)
    (output_directory / "history.json").write_text(
        json.dumps(history, default=lambda value: sorted(value) if isinstance(value, set) else vars(value))
    )
    return output_directory


def main() -> int:
    """Run the command, and return 1 if a guarantee was violated."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.chaos", description="Check the guarantees under injected faults."
    )
    parser.add_argument("--turns", type=int, default=2000, help="The minimum number of turns.")
    parser.add_argument(
        "--seed", type=int, default=1, help="Determines the prompts and the faults, but not their timing."
    )
    arguments = parser.parse_args()
    history, log = run_chaos(arguments.turns, arguments.seed)
    print_summary(history)
    violations_by_check = checks.find_violations(history)
    for number, (check_name, violations) in enumerate(violations_by_check.items(), 1):
        print(f"{number}. {check_name.removeprefix('check_').replace('_', ' ')}: {len(violations)} violations")
        for violation in violations[:MAX_PRINTED_VIOLATIONS]:
            print(f"   {violation}")
    if any(violations_by_check.values()):
        print(f"The history and the servers' logs are in {save_artifacts(history, log)}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
