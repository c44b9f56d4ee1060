"""The `cachepipe` command. Each subcommand is a module, imported only when it is asked for."""

from cachepipe.cli.program import Program

__all__ = ["main"]

main = Program(
    "cachepipe",
    help="Get machine-learning datasets from a URL to a training loop, and look after their cache.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
