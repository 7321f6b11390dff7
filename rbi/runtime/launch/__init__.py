"""From a command to a running learner (`train`), or to actors that join one (`attach`).

Settings go from `LaunchOptions` (asked for) to `PreparedRun` (resolved) to `Session` (for workers).
"""
