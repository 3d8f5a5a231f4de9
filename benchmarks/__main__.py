"""The tables of docs/performance.md that compare Lowerdeck with a peer, or with itself at another size."""

import argparse

from benchmarks import arrays, constants, gpu, kernels, lowering, programs, relaxed_math, scaling, threads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", help="draw the time to lower against the size, in this PNG file")
lowering.main(parser.parse_args().plot)
for benchmark in (kernels, relaxed_math, gpu, arrays, programs, constants, scaling, threads):
    benchmark.main()
