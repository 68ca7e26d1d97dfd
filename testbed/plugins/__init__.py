"""The interfaces that attacks and defenses implement."""
