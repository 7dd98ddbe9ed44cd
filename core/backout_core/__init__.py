"""The pure half of backout: scripts, the planner and the machine. Users import from `backout`."""
