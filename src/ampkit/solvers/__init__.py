"""The message-passing iterations, their starts, and the one loop that runs them."""
