"""Side-by-side timings against PyTorch: python -m benchmarks [NAME] [--json]"""
