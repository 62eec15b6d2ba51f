"""What a result works out from its messages and draws, when asked."""
