"""Peak memory on the CPU as a sequence grows, which must be linear. See docs/benchmarks.md."""

import argparse
import os
import sys
from itertools import pairwise

from trainers import Machine, RunFailed, add_program_option, time_stoker
from works import Work, llama

LENGTHS = [2048, 4096, 8192, 16384]
# Memory that grew with the square of the length would double its cost for each token from one row to the next.
MOST_GROWTH = 1.25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_program_option(parser)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--small", action="store_true", help="one narrow layer, and no length over 8,192")
    options = parser.parse_args()
    config = llama("Llama", 1, 2, 1, 64, 1024, 256) if options.small else llama("Llama", 4, 9, 3, 576, 1536, 8192)
    config["max_position_embeddings"] = LENGTHS[-1]
    machine = Machine("cpu", "fp32", options.threads)
    peaks = {}
    for length in LENGTHS[:-1] if options.small else LENGTHS:
        work = Work("long", config, batch=1, micro_batch=1, length=length, warm_steps=0, timed_steps=2)
        try:
            peaks[length] = time_stoker(options.stoker, work, machine).peak_bytes
        except RunFailed as failure:
            print(f"length {length} failed: {failure}")
            return 1

    costs = {longer: (peaks[longer] - peaks[length]) / (longer - length) for length, longer in pairwise(peaks)}
    print("| Length | Peak MiB | KiB for each added token |\n|--:|--:|--:|")
    for length, peak in peaks.items():
        cost = f"{costs[length] / 2**10:.1f}" if length in costs else ""
        print(f"| {length:,} | {peak / 2**20:,.0f} | {cost} |")
    return 0 if max(costs.values()) <= MOST_GROWTH * min(costs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
