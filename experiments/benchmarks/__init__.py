"""Speed and memory, each beside the matmul rate and a peer in the same run."""
