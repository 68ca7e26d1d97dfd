# FedCEP and FCVAE ask clients about their rows, and one client of ten lies.
#
# A lie about something that a defense never asks leaves it as it was.

adversary: {clients: 1}

attacks:
  counts: false_counts
  centroids: poisoned_centroids
  statistics: poisoned_statistics
  flip+examples: [label_flip, inflated_examples]

defenses:
  fedcep: fedcep
  clip+class: [norm_clip, class_aware]
  by_counts: [norm_clip, {class_aware: {weights: counts}}]  # believes how many rows each holds
  fcvae: fcvae
