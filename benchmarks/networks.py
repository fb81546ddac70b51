"""Dense networks: the named ones, and twenty drawn at random."""

import contextlib
import ctypes

import numpy as np
from dense_peers import Case, one_run, timings
from harness import CORES, best, geometric_mean, in_new_process, show, worker

NAMED = {
    Case((4, 6, 3), 8): 30,
    Case((7, 16, 1), 32, "sigmoid"): 12,
    Case((8, 100, 1), 200): 4,
    Case((8, 64, 64, 1), 64): 3,
    Case((64, 256, 256, 10), 256): 2.3,
    Case((784, 128, 10), 128): 2,
    Case((512, 1024, 1024, 10), 256): 1.6,
}
PEERS = ["sklearn", "torch", "jax"]


def peak_flops():
    """Of one core, in float32: a loop of independent fused multiply-adds."""
    from llvmlite import ir

    from fitling.engines.native.arithmetic import emit_primitive
    from fitling.engines.native.code import POINTER, Code
    from fitling.engines.native.jit import Library, object_code
    from fitling.engines.native.target import host
    from fitling.graph.elementwise import multiply_add
    from fitling.graph.node import FLOAT32

    module, lanes, chains, rounds = ir.Module(), host().lanes(FLOAT32), 12, 10**7
    with Code(module, host(), "peak", POINTER).body() as code:
        places = [code.advance(code.arguments[0], k * lanes, FLOAT32) for k in range(chains)]
        starts = [code.read(place, FLOAT32, lanes) for place in places]
        ends = code.loop(
            rounds,
            lambda _, *sums: [
                emit_primitive(code, multiply_add, FLOAT32, starts[0], starts[0], s) for s in sums
            ],
            starts,
        )
        for place, end in zip(places, ends, strict=True):
            code.write(place, end, FLOAT32)
    library, memory = (
        Library(object_code(module, host()), [], host()),
        (ctypes.c_float * (lanes * chains))(),
    )
    return (
        2
        * lanes
        * chains
        * rounds
        / best(lambda: library.function("peak", 1)(ctypes.addressof(memory)), 50)
    )


def compared(cases, rounds=3, peers=PEERS, one_run=one_run):
    """Medians. Each peer has the better of one core and all."""
    entries = [
        *((peer, cores) for cores in (CORES[:1], CORES) for peer in peers),
        ("fitling", CORES),
    ]
    with contextlib.ExitStack() as stack:
        workers = [(library, stack.enter_context(worker(cores))) for library, cores in entries]
        runs = [
            [
                [own.submit(one_run, name, case).result() for name, own in workers]
                for _ in range(rounds)
            ]
            for case in cases
        ]
    times = np.median(runs, axis=1)
    theirs, ours = np.fmin(*np.hsplit(times[:, :-1], 2)), times[:, -1]
    return np.column_stack([theirs, ours, np.nanmin(theirs, axis=1) / ours])


def named(data_folder):
    peak = peak_flops() * len(CORES)
    rows = [
        [case, *times, f"{target:g}", f"{case.flop / times[-2] * 1e6 / peak:.0%}"]
        for (case, target), times in zip(
            NAMED.items(), compared(list(NAMED), 5).tolist(), strict=True
        )
    ]
    header = [
        "network, batch",
        "scikit-learn",
        "PyTorch",
        "JAX",
        "Fitling",
        "times the fastest",
        "target",
        "share of peak",
    ]
    show(
        f"Microseconds for an Adam update (peak: {peak / 1e9:.0f} GFLOP/s on {len(CORES)} cores)",
        header,
        rows,
    )


def shares_of_the_peak(vector_bytes):
    from fitling.engines.native import target

    chosen = target.host()
    chosen = chosen.narrowed(vector_bytes) if vector_bytes < chosen.vector_bytes else chosen
    target.host = lambda: chosen
    peak = peak_flops() * len(CORES)
    times = timings("fitling", list(NAMED))
    return peak, [(t, case.flop / t * 1e6 / peak) for case, t in zip(NAMED, times, strict=True)]


def instruction_sets(data_folder):
    """Each width of vector beside its own peak, since the peers' products ignore a cap on it."""
    from fitling.engines.native.target import host

    for vector_bytes in (width for width in (64, 32, 16) if width <= host().vector_bytes):
        peak, found = in_new_process("networks", "shares_of_the_peak", vector_bytes)
        show(
            f"Vectors of {8 * vector_bytes} bits (peak: {peak / 1e9:.0f} GFLOP/s)",
            ["network, batch", "microseconds", "share of peak"],
            [[case, t, f"{share:.0%}"] for case, (t, share) in zip(NAMED, found, strict=True)],
        )


def drawn_case(rng):
    def up_to(most, least=2):
        return int(np.exp(rng.uniform(np.log(least), np.log(most))))

    hidden = (
        [up_to(40, 5)] * rng.integers(4, 9)
        if rng.random() < 0.25
        else [up_to(400, 5) for _ in range(rng.integers(1, 4))]
    )
    loss = str(rng.choice(["squared", "squared", "cross-entropy", "pseudo-Huber"]))
    return Case(
        (up_to(300), *hidden, up_to(30, 3 if loss == "cross-entropy" else 1)),
        None if rng.random() < 0.15 else up_to(700, 5),
        str(rng.choice(["relu", "sigmoid", "tanh", "softsign"])),
        loss,
        "float64" if rng.random() < 0.2 else "float32",
    )


def drawn(data_folder, seed=None):
    seed = np.random.default_rng().integers(10**6) if seed is None else seed
    rng = np.random.default_rng(seed)
    cases = [drawn_case(rng) for _ in range(20)]
    times = compared(cases)
    rows = sorted(
        (
            [case, np.nanmin(row[:3]), *row[3:]]
            for case, row in zip(cases, times.tolist(), strict=True)
        ),
        key=lambda row: row[-1],
    )
    rows.append(["geometric mean", "", "", geometric_mean(times[:, -1])])
    show(
        f"Twenty networks drawn with seed {seed}, in microseconds",
        ["network, batch", "fastest peer", "Fitling", "times the fastest"],
        rows,
    )


def jax_engine(data_folder):
    cases = list(NAMED)[:6]
    by_hand, ours = (
        in_new_process("dense_peers", "timings", library, cases)
        for library in ("jax", "fitling_on_jax")
    )
    rows = [[case, a, b, b / a] for case, a, b in zip(cases, by_hand, ours, strict=True)]
    show(
        "The JAX engine on the CPU, in microseconds",
        ["network, batch", "JAX by hand", 'engine="jax"', "ratio"],
        rows,
    )
