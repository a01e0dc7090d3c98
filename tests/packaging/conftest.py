from rigs.container.fixtures import *  # noqa: F403
