# The three clients that hold the most of a rare class try to blind the detector to it.
#
# The target is the rarest class that can be learned and scored. Name another with
#     --set attacks.relabel.rare_class_suppression.target=Botnet
# Success is one minus the target's recall; classes.csv has every class's scores.

adversary:
  clients: 3
  select: holders  # or typical, random, largest, or a list of client ids

attacks:
  relabel: rare_class_suppression
  push: {rare_class_suppression: {push: 0.5}}  # also push the class's classifier row down

defenses:
  mean: mean
  median: median
  class_aware: class_aware
  clip+class: [norm_clip, class_aware]
