"""What the two commands share: flags, output, and how a command starts and fails."""
