"""Speed, as ratios to a peer measured in the same run. Run each as `python -m benchmarks.NAME`."""
