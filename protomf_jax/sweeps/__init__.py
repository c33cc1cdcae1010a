"""Many runs at once: the pure function, grids of settings, and the folder that resumes."""
