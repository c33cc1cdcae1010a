"""What both packages need and neither is about: errors, files, devices and the terminal."""
