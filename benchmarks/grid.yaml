# With its controls: 3 attacks x 4 defenses x 3 seeds = 36 runs, at the default training.
attacks:
  flip: label_flip
  noise: gaussian_noise
defenses:
  median: median
  trimmed_mean: trimmed_mean
  krum: krum
seeds: [0, 1, 2]
