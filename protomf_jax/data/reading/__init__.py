"""From files and frames to a `Dataset`. `loading` is the way in."""
