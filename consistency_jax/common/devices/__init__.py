"""Where work runs: sizes that follow the device, many devices, and many hosts."""
