"""`lowerdeck test` against LLVM's lit with upstream's tools, on the tests of a folder that both pass."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.harness import print_table

EXAMPLES = Path(__file__).parents[1] / "examples"
LIBRARIES = ("runner_utils", "c_runner_utils", "async_runtime", "float16_utils")
LIT_CONFIG = """
import lit.formats
config.name, config.suffixes, config.excludes = "benchmark", [".mlir"], ["Inputs"]
config.test_format = lit.formats.ShTest()
config.available_features |= {{"native", "host-supports-jit", "system-linux"}}
config.environment.update({environment!r})
config.substitutions += {substitutions!r}
"""


def _configure_lit(tests, scratch, aliases, *, adds_libraries):
    """Debian ships each library under a versioned name alone."""
    tools = Path(shutil.which("lit-22") or sys.exit("lit-22 is not installed; Debian's package is llvm-22-tools"))
    tools = tools.resolve().parent
    substitutions = [("%mlir_runner_utils_dir", str(scratch)), ("%shlibext", ".so")]
    for name in LIBRARIES:
        (link := scratch / f"libmlir_{name}.so").symlink_to(next(tools.parent.glob(f"lib/libmlir_{name}.so*")))
        substitutions.append((f"%mlir_{name}", str(link)))
    if adds_libraries:  # our examples name none, since Lowerdeck has them built in
        libraries = ",".join(path for _, path in substitutions[2:4])
        substitutions.append(("mlir-runner ", f"mlir-runner --shared-libs={libraries} "))
    substitutions += [tuple(alias.split("=", 1)) for alias in aliases]
    environment = {"PATH": f"{tools}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(tools.parent / "lib")}
    (tests / "lit.cfg.py").write_text(LIT_CONFIG.format(environment=environment, substitutions=substitutions))


def _seconds(command, folder):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return time.perf_counter() - start


def main(folder=EXAMPLES, aliases=(), jobs=None):
    jobs = str(jobs or len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        tests = shutil.copytree(folder, scratch / "tests", copy_function=shutil.copyfile)
        for each in (tests, *filter(Path.is_dir, tests.rglob("*"))):
            each.chmod(0o700)
        _configure_lit(tests, scratch, aliases, adds_libraries=folder is EXAMPLES)
        ours = [sys.executable, "-m", "lowerdeck.cli", "test", ".", "-j", jobs, "--junit", scratch / "ours.xml"]
        ours += [f"--alias={alias}" for alias in aliases]
        theirs = ["lit-22", ".", "-j", jobs, "-o", scratch / "theirs.json"]

        def passed():
            cases = ElementTree.parse(scratch / "ours.xml").iter("testcase")
            results = json.loads((scratch / "theirs.json").read_text())["tests"]
            return (
                {case.get("file") for case in cases if len(case) == 0},
                {each["name"].partition(" :: ")[2] for each in results if each["code"] == "PASS"},
            )

        everything = list(tests.rglob("*.mlir"))
        for command in (ours, theirs):
            _seconds(command, tests)
        by_us, by_them = passed()
        if not (common := by_us & by_them):
            sys.exit("no test passes under both")
        for path in everything:
            if str(path.relative_to(tests)) not in common and "Inputs" not in path.parts:
                path.unlink()
        our_s, their_s = _seconds(ours, tests), _seconds(theirs, tests)
        if passed() != (common, common):
            sys.exit("a test passed once and then failed")
    header = ("tests", "pass here", "pass under lit", "timed", "jobs", "lowerdeck test, s", "lit, s", "ratio")
    print_table(
        header, [(len(everything), len(by_us), len(by_them), len(common), jobs, our_s, their_s, our_s / their_s)]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default=EXAMPLES)
    parser.add_argument("--alias", action="append", default=[], metavar="NAME=TOOL")
    parser.add_argument("-j", "--jobs", type=int, help="tests at a time; by default one for each core")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.alias, arguments.jobs)
