"""The `aioiter` command. Each command is a module with `configure(parser)` and `run(args)`."""
