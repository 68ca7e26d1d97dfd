# The attacks at their defaults, for docs/measurements.md.
attacks:
  noise: gaussian_noise
  backdoor: backdoor
defenses:
  norm_clip: norm_clip
