"""The integration with NeMo Run. Every Python start imports this package, so it stays empty."""
