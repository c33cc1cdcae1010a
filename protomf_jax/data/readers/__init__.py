"""From files and frames to a `Dataset`. `loader` is the way in."""
