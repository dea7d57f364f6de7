"""Prints the results of wide.py as Markdown tables."""

import statistics
from dataclasses import dataclass, field

from engines import BASELINES
from harness import Timing

ENGINES = {"weir": "Weir", "duckdb": "DuckDB", "polars": "Polars"}
MAX_GROWTH_FACTOR = 12


@dataclass
class CaseResult:
    timings: dict[str, list[Timing]] = field(default_factory=dict)
    error: str | None = None

    def get_median_seconds(self, engine: str) -> float:
        return statistics.median(timing.seconds for timing in self.timings[engine])

    def get_median_cpu_seconds(self, engine: str) -> float:
        return statistics.median(timing.cpu_seconds for timing in self.timings[engine])

    def get_speedup(self) -> float | None:
        """Returns the faster baseline's time divided by Weir's, or None if there is no baseline."""
        baselines = [self.get_median_seconds(baseline) for baseline in BASELINES if baseline in self.timings]
        return min(baselines) / self.get_median_seconds("weir") if baselines else None


class ReportTable:
    """The results for one input size. Each result is printed immediately, so an interrupted run loses none.

    `smaller_table` has the results for a tenth of the rows, if that size was measured.
    """

    def __init__(self, title: str, show_cpu: bool, smaller_table: "ReportTable | None") -> None:
        self.results: dict[str, CaseResult] = {}
        self.show_cpu = show_cpu
        self.smaller_table = smaller_table
        columns = ["Case", *(f"{name}, s" + show_cpu * " (CPU)" for name in ENGINES.values()), "Speedup"]
        columns += ["Time relative to a tenth of the rows"] if smaller_table else []
        self.column_count = len(columns)
        print(f"\n## {title}\n")
        self.print_row(*columns)
        print("|---" * self.column_count + "|", flush=True)

    def print_row(self, *cells: str) -> None:
        padded = [*cells, *[""] * (self.column_count - len(cells))]
        print("|", " | ".join(cell.replace("|", r"\|") for cell in padded), "|", flush=True)

    def get_growth_factor(self, name: str) -> float | None:
        smaller_result = self.smaller_table.results.get(name) if self.smaller_table else None
        if not smaller_result or smaller_result.error or self.results[name].error:
            return None
        return self.results[name].get_median_seconds("weir") / smaller_result.get_median_seconds("weir")

    def add_result(self, name: str, result: CaseResult) -> None:
        self.results[name] = result
        if result.error:
            return self.print_row(name, result.error)
        factors = [result.get_speedup(), *([self.get_growth_factor(name)] if self.smaller_table else [])]
        times = [self.format_time(result, engine) if engine in result.timings else "" for engine in ENGINES]
        self.print_row(name, *times, *(f"{factor:.2f}x" if factor else "" for factor in factors))

    def format_time(self, result: CaseResult, engine: str) -> str:
        return (
            f"{result.get_median_seconds(engine):.3f}"
            + self.show_cpu * f" ({result.get_median_cpu_seconds(engine):.2f})"
        )

    def get_failed_cases(self) -> list[str]:
        return [name for name, result in self.results.items() if result.error]

    def print_summary(self) -> None:
        speedups = {
            name: speedup
            for name, result in self.results.items()
            if not result.error and (speedup := result.get_speedup())
        }
        print()
        if speedups:
            print(f"- Geometric mean of {len(speedups)} cases: {statistics.geometric_mean(speedups.values()):.2f}x")
            slower_cases = {name: speedup for name, speedup in speedups.items() if speedup < 1}
            print(f"- Slower than a baseline: {format_factors(slower_cases)}")
        if self.smaller_table:
            superlinear_cases = {
                name: factor
                for name in self.results
                if (factor := self.get_growth_factor(name) or 0) > MAX_GROWTH_FACTOR
            }
            case_list = format_factors(superlinear_cases)
            print(f"- Over {MAX_GROWTH_FACTOR} times as long as with a tenth of the rows: {case_list}")
        print(f"- Wrong or failed: {', '.join(self.get_failed_cases()) or 'none'}", flush=True)


def format_factors(factors: dict[str, float]) -> str:
    return ", ".join(f"{name} {factors[name]:.2f}x" for name in sorted(factors, key=factors.__getitem__)) or "none"
