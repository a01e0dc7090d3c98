"""Block devices: what they are, what they hold, and the tools that change them."""
