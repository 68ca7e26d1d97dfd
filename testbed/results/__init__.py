"""From outcomes to numbers: metrics, paired statistics, tables, and the files."""
