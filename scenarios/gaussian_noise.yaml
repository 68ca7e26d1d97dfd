# Two clients of ten send noise. This file shows how components take parameters, and how to chain.

attacks:
  noise: {gaussian_noise: {std: 1.0}}  # `name`, or `{name: {parameters}}`
  only_noise:  # the same form, written as a block
    gaussian_noise:
      std: 0.1
      mode: replace

defenses:
  mean: mean
  norm_clip: norm_clip  # a chain without an aggregator ends in fedavg
  median: median
  krum: {krum: {f: 2}}  # f, the attackers to assume, defaults to their true number in a round
  clip+trim: [norm_clip, trimmed_mean]  # a list chains stages
