"""Benchmarks. Each alternates its sides, and shows the noise beside the result."""
