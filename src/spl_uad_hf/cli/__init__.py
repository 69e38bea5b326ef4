"""The `spl-uad` command: one module a subcommand, which parses, calls and prints."""
