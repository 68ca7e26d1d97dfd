# Small, since benchmarks/audited.py trains about 250 runs for each defense.
data: {max_rows: 5000}
training: {rounds: 25}
seeds: [10, 11, 12]
defenses:
  median: median
  multi_krum: multi_krum
  nnm+trimmed_mean+m: [nnm, trimmed_mean, server_momentum]
  fltrust+m: [fltrust, server_momentum]
  bulwark: bulwark
