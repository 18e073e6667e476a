"""Lloyd iterations from one start, for every backend, kernel set and peer that is present."""

import argparse
import statistics
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

from bench import contenders, tables
from bench.measure import cost_and_labels, duration, markdown, side_by_side, write


def parse(suite):
    parser = argparse.ArgumentParser(f"python -m bench {suite}", description=__doc__)
    quick = suite == "quick"
    if suite in ("quick", "grid"):
        parser.add_argument("--table", type=Path, help="your own .npy, .csv or .parquet file, in place of -n and -d")
        parser.add_argument("-n", type=int, nargs="+", default=[30_000] if quick else [20_000, 500_000])
        parser.add_argument("-d", type=int, nargs="+", default=[4, 48] if quick else [3, 32, 256])
        parser.add_argument("-k", type=int, nargs="+", default=[8, 100] if quick else [8, 256])
        parser.add_argument(
            "--dtype", nargs="+", choices=["float32", "float64"], default=["float32", "float64"][: 2 - quick]
        )
        metrics = ["euclidean", "cosine", "manhattan"]
        parser.add_argument("--metric", nargs="+", choices=metrics, default=metrics[: 1 if quick else 3])
    if suite in ("shapes", "fresh"):
        parser.add_argument("--seed", type=int, default=0)
    default = ["xkmeans", "scikit-learn"] if suite == "shapes" else None
    parser.add_argument("--who", nargs="+", default=default, help="contenders, by their names in the table")
    parser.add_argument("--iterations", type=int, default=20 if quick else 50)
    parser.add_argument("--repeats", type=int, default=3 if quick else 5)
    parser.add_argument("--patience", type=float, default=0.5 if quick else 3, help="seconds after which repeats stop")
    parser.add_argument("--out", type=Path, default=Path("bench/out"))
    return parser.parse_args()


def cases_of(suite, options):
    if suite == "real":
        return tables.real_cases() + tables.synthetic_cases()
    if suite == "fresh":
        return tables.fresh_cases(options.seed)
    if suite == "shapes":
        return tables.random_cases(30, options.seed)
    sources = [("clustered", partial(tables.clustered, n, d)) for n, d in product(options.n, options.d)]
    if options.table:
        sources = [(options.table.name, partial(tables.own_table, options.table))]
    return [tables.Case(*source, *rest) for source, *rest in product(sources, options.k, options.dtype, options.metric)]


def run_case(case, entrants, options):
    X = case.rows()
    start, runs, transfers = tables.start_for(X, case.k), {}, {}
    for name, prepare in entrants.items():
        began = time.perf_counter()
        runs[name] = prepare(X, start, case.metric)
        transfers[name] = time.perf_counter() - began
    steps = [options.iterations]

    def call(name):
        """The first contender finds how many iterations the table takes. Those that cannot stop run as many."""
        centers, taken = runs[name](steps[0])
        steps[0] = taken if name == next(iter(runs)) else steps[0]
        return centers, taken

    timings = side_by_side({name: partial(call, name) for name in runs}, options.repeats, options.patience)
    records, reference = [], None
    for name, timing in timings.items():
        cost, labels = cost_and_labels(X, timing.result[0], case.metric)
        reference = labels if reference is None else reference
        found = {"iterations": int(timing.result[1]), "cost": cost, "agreement": float((labels == reference).mean())}
        records.append(
            {"case": case.title(X), "who": name, **timing.record(), "transfer_seconds": transfers[name], **found}
        )
    print(case.title(X), *(f"{each['who']} {duration(each['seconds'])}" for each in records), sep="; ", flush=True)
    return records


def lead(records):
    """The fastest peer's time over that of our first contender, if both ran."""
    peers = [each["seconds"] for each in records if not each["who"].startswith("xkmeans")]
    return min(peers) / records[0]["seconds"] if 0 < len(peers) < len(records) else None


def tables_of(results):
    names = list(dict.fromkeys(each["who"] for records in results for each in records))
    summary, details = [], []
    for records in results:
        times = {each["who"]: duration(each["seconds"]) for each in records}
        summary.append(
            [
                records[0]["case"],
                *(times.get(name, "") for name in names),
                f"{lead(records):.1f}x" if lead(records) else "",
            ]
        )
        for each in records:
            memory = "" if each["peak_megabytes"] is None else f"{each['peak_megabytes']:.0f} MB"
            details.append([
                each["case"], each["who"], duration(each["seconds"]), f"{each['spread']:.0%}", each["iterations"],
                f"{each['cost']:.7g}", f"{each['agreement']:.2%}", memory,
                duration(each["transfer_seconds"]), duration(each["compile_seconds"]),
            ])  # fmt: skip
    text = markdown(["case", *names, "over fastest peer"], summary)
    if leads := [ratio for ratio in map(lead, results) if ratio]:
        text += f"\n\nGeometric mean {statistics.geometric_mean(leads):.1f}x, worst {min(leads):.1f}x."
    header = [
        "case",
        "contender",
        "median",
        "spread",
        "iterations",
        "cost",
        "same labels",
        "peak memory",
        "transfer",
        "compile",
    ]
    return f"{text}\n\n{markdown(header, details)}"


def chart(results):
    from matplotlib.figure import Figure

    figure = Figure((9, 1.7 + 0.36 * len(results)), layout="constrained")
    axes, points = figure.subplots(), {}
    for place, records in enumerate(results):
        for each in records:
            points.setdefault(each["who"], []).append((each["seconds"], place))
    for number, (name, pairs) in enumerate(points.items()):
        style = {"color": "black", "marker": "*", "s": 150} if name == "xkmeans" else {"marker": "osD^v"[number % 5]}
        axes.scatter(*zip(*pairs, strict=True), label=name, zorder=3, **style)
    axes.set(
        xscale="log", xlabel="seconds for the same Lloyd iterations (less is better)", ylim=(len(results) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(results)), [records[0]["case"] for records in results], parse_math=False)
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=min(len(points), 4), frameon=False)
    return figure


def main(suite):
    options, results = parse(suite), []
    warnings.simplefilter("ignore")
    ours, peers = contenders.ours(), contenders.peers()
    if unknown := set(options.who or ()) - {*ours, *peers}:
        raise SystemExit(f"Not present: {sorted(unknown)}. Choose from {[*ours, *peers]}.")
    for case in cases_of(suite, options):
        entrants = ours | (peers if case.metric == "euclidean" else {})
        if entrants := {name: each for name, each in entrants.items() if not options.who or name in options.who}:
            results.append(run_case(case, entrants, options))
    write(options.out, suite, [each for records in results for each in records], tables_of(results), chart(results))
