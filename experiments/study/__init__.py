"""The study of Moradi et al. (2024), rerun with several seeds: see docs/results/study.md."""
