"""Times attn beside other implementations of attention on a CPU. See docs/peers.md."""
