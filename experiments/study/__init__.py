"""The study of Moradi et al. (2024), rerun with several seeds. docs/study.md has its results."""
