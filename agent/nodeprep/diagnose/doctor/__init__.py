"""Why a node has not joined: read-only checks, in the order in which causes come."""
