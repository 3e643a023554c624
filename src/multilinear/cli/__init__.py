"""The command. One file a subcommand; each imports its work only when it runs."""
